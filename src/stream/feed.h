#pragma once

#include <memory>
#include <optional>

#include "media/sources/input.h"
#include "media/video/decoder.h"
#include "stream/scheduler.h"

namespace darter::stream {

// What a run's sources are decoded with, and where their frames go.
struct FeedContext {
  std::shared_ptr<RunState> run;
  Scheduler& scheduler;
  media::BufferPool pool;
  media::DecoderOptions decoding;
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
  Feed(const FeedContext& context, size_t source, bool live);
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
  double continue_clock(const media::Frame& frame, const media::VideoDecoder& decoder);
  bool sample(double time);

  const FeedContext& context_;
  Meter& meter_;
  const size_t source_;
  const bool live_;
  const Decoding decoding_{meter_};
  std::shared_ptr<Channel> channel_;
  int64_t number_ = 0;
  double time_ = 0;
  std::optional<double> last_interval_;
  bool nvdec_ = false;
  std::string damage_;
  // A live source's time runs on across connections.
  std::shared_ptr<const media::Track> track_;
  double time_offset_ = 0;
  Clock::time_point last_arrival_;
};

// Plays a video that has an end, losing no frame.
void play_file(const FeedContext& context, size_t source, media::Input& input);

// Plays a source that may be live, and reconnects to it, until the run ends.
void play_live(const FeedContext& context, size_t source);

}  // namespace darter::stream
