#pragma once

#include <memory>
#include <optional>

#include "media/sources/input.h"
#include "media/video/decoder.h"
#include "stream/run_state.h"
#include "stream/scheduler.h"
#include "stream/timeline.h"

namespace darter::stream {

// What a run's sources are decoded with, and where their frames go.
struct FeedContext {
  std::shared_ptr<RunState> run;
  Scheduler& scheduler;
  media::BufferPool pool;
  media::DecoderOptions decoding;

  std::unique_ptr<media::Connection> connect(const Entry& source) const;
  // What `connect` opens it with.
  media::Access access_for(const Entry& source) const;
};

// Counts a thread among those that share the decoding, while it lasts.
class Decoding {
 public:
  explicit Decoding(Meter& meter) : meter_(meter) { meter_.count_decoders(1); }
  Decoding(const Decoding&) = delete;
  Decoding& operator=(const Decoding&) = delete;
  ~Decoding() { meter_.count_decoders(-1); }

 private:
  Meter& meter_;
};

// The frames of one video or live source on their way into its channel: it numbers and samples them.
class Feed {
 public:
  Feed(const FeedContext& context, EntryPointer source, bool live);
  Feed(const Feed&) = delete;
  Feed& operator=(const Feed&) = delete;
  // Waits for the results of its frames.
  ~Feed();

  // Returns how many frames came out.
  int decode(media::VideoDecoder& decoder, const media::Packet& packet);
  // Takes the frames that a decoder still holds, and destroys it.
  int finish(std::optional<media::VideoDecoder>& decoder);
  // Leaves a gap in the numbers for frames that were dropped before they were decoded.
  void skip(int64_t frames);
  // Of the last frame, in seconds.
  double time() const { return time_; }
  // The first that a finished decoder found.
  const std::string& damage() const { return damage_; }

 private:
  void wait_for_results();

  const FeedContext& context_;
  Meter& meter_;
  const EntryPointer source_;
  const bool live_;
  const Decoding decoding_{meter_};
  std::shared_ptr<Channel> channel_;
  int64_t number_ = 0;
  double time_ = 0;
  Timeline timeline_{live_};
  Sampler sampler_{context_.run->options.fps};
  bool nvdec_ = false;
  std::string damage_;
  std::shared_ptr<const media::Track> track_;  // Of the last frame.
};

// Plays a video that has an end, losing no frame.
void play_file(const FeedContext& context, const EntryPointer& source, media::Input& input);

// Plays a source that may be live, and reconnects to it, until it is stopped. `first` opens it for the first
// time.
void play_live(const FeedContext& context, const EntryPointer& source,
               const std::function<std::unique_ptr<media::Input>()>& first);

}  // namespace darter::stream
