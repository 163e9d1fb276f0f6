#pragma once

#include <memory>
#include <optional>

#include "media/sources/input.h"
#include "media/video/decoder.h"
#include "plan/device.h"
#include "stream/run_state.h"
#include "stream/scheduler.h"
#include "stream/spare_decoders.h"
#include "stream/timeline.h"

namespace darter::stream {

// What a run's sources are decoded with, and where their frames go.
struct FeedContext {
  std::shared_ptr<RunState> run;
  Scheduler& scheduler;
  media::BufferPool pool;
  media::DecoderOptions decoding;
  std::shared_ptr<Client> client = run;  // It hands the results to the run.
  int clip_length = 1;
  int videos = 1;  // That may share the decoders with this one.
  std::optional<media::BufferPool> device_pool;
  size_t spare_device_bytes = 0;         // What frames that are decoded ahead may take.
  bool holds_frames_long = false;        // As second models do, and NVDEC lends too few for that.
  plan::Context* jpeg_device = nullptr;  // Null if the CPU decodes them all.
  std::shared_ptr<SpareDecoders> spare_decoders = std::make_shared<SpareDecoders>();

  // See RunState::replays().
  bool replays() const { return run->replays() || clip_length > 1; }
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
  // For a frame that was decoded elsewhere. See Timeline::place() for the last two.
  void take(media::Frame frame, bool nvdec, bool restarted = false, bool stamped = true);
  void note_damage(const std::string& damage) {
    if (damage_.empty()) damage_ = damage;
  }
  // Takes the frames that a decoder still holds, and destroys it.
  int finish(std::optional<media::VideoDecoder>& decoder);
  // Before that, takes its frames and leaves it to another sampled file, if it can. No frame of the track
  // may refer across the keyframe.
  void spare(std::optional<media::VideoDecoder>& decoder, const media::Packet& keyframe);
  // Takes the frames that a decoder still holds, and lets it start afresh.
  int restart(media::VideoDecoder& decoder);
  // Takes the frames that a decoder still holds, and puts its successor in its place.
  int hand_over(media::VideoDecoder& decoder, media::VideoDecoder successor);
  // Leaves a gap in the numbers for frames that were dropped before they were decoded.
  void skip(int64_t frames);

  // Numbers the next frame before it is decoded, and says whether it is wanted. From then on only the frames
  // that were wanted here are taken, until a decoder is finished.
  bool foresee(int64_t stamp, double time, bool key);
  bool foresees() const { return foreseen_.has_value(); }
  // Passes on the last clip, though it is short.
  void finish_clip();

  const Chooser& chooser() const { return chooser_; }
  // Those that were decoded or foreseen.
  int64_t frames() const { return number_; }
  // Of the last frame, in seconds.
  double time() const { return time_; }
  // The first that a finished decoder found.
  const std::string& damage() const { return damage_; }

 private:
  struct Foreseen {
    int64_t stamp, number;
    double time;
  };

  void wait_for_results();
  // Nothing if it is not wanted.
  std::optional<Item> to_item(media::Frame frame, bool restarted, bool stamped);
  void pass_on(Item item);

  const FeedContext& context_;
  Meter& meter_;
  const EntryPointer source_;
  const bool live_;
  const Decoding decoding_{meter_};
  std::shared_ptr<Channel> channel_;
  int64_t number_ = 0;
  double time_ = 0;
  Timeline timeline_{live_};
  Chooser chooser_;
  std::optional<std::deque<Foreseen>> foreseen_;
  std::optional<Item> clip_;
  int connection_ = 0;
  bool nvdec_ = false;
  std::string damage_;
  std::shared_ptr<const media::Track> track_;  // Of the last frame.
};

// Plays a source that may be live, and reconnects to it, until it is stopped. `first` opens it for the first
// time.
void play_live(const FeedContext& context, const EntryPointer& source,
               const std::function<std::unique_ptr<media::Input>()>& first);

}  // namespace darter::stream
