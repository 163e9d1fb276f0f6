#include "stream/feed.h"

#include <cmath>
#include <utility>

#include "base/format.h"

namespace darter::stream {

Feed::Feed(const FeedContext& context, size_t source, bool live)
    : context_(context), meter_(context.run->meter), source_(source), live_(live) {}

Feed::~Feed() { wait_for_results(); }

void Feed::wait_for_results() {
  if (channel_) context_.scheduler.close(*channel_);
  channel_.reset();
}

int Feed::finish(std::optional<media::VideoDecoder>& decoder) {
  if (!decoder) return 0;
  const int frames = decode(*decoder, {});
  // An NVDEC decoder goes with its last frame, which takes long enough to hold up every source's results.
  if (nvdec_) wait_for_results();
  if (damage_.empty()) damage_ = decoder->damage();
  decoder.reset();
  return frames;
}

int Feed::decode(media::VideoDecoder& decoder, const media::Packet& packet) {
  auto start = Clock::now();
  decoder.send(packet);
  for (int frames = 0;; ++frames) {
    std::optional<media::Frame> frame = decoder.receive();
    if (frame || frames == 0) meter_.add_time(Stage::decode, start, Clock::now() - start, frame ? 1 : 0);
    if (!frame) return frames;
    if (decoder.uses_nvdec() != nvdec_) {
      nvdec_ = decoder.uses_nvdec();
      meter_.update_stream(source_, [&](Summary::Stream& stream) { stream.nvdec = nvdec_; });
    }

    if (live_) frame->time = continue_clock(*frame, decoder);
    time_ = frame->time;
    Item item{.frame = std::move(*frame), .source = source_, .number = number_++};
    if (sample(time_)) {
      if (!channel_) channel_ = context_.scheduler.open(context_.run);
      if (!live_) {
        context_.scheduler.push(*channel_, std::move(item));
      } else if (context_.scheduler.offer(*channel_, std::move(item))) {
        meter_.count_dropped(source_, 1);
      }
    }
    start = Clock::now();
  }
}

void Feed::skip(int64_t frames) {
  number_ += frames;
  meter_.count_dropped(source_, frames);
}

// Where the stream's timestamps start afresh, the wall clock bridges the gap.
double Feed::continue_clock(const media::Frame& frame, const media::VideoDecoder& decoder) {
  constexpr double kLargestJitter = 0.5;
  if (decoder.track() != track_ || frame.time + time_offset_ < time_ - kLargestJitter) {
    const double resumed = track_ ? time_ + Seconds(frame.arrived - last_arrival_).count() : 0;
    time_offset_ = resumed - frame.time;
    track_ = decoder.track();
  }
  last_arrival_ = frame.arrived;
  return frame.time + time_offset_;
}

// Keeps the first frame of each interval of 1 / fps.
bool Feed::sample(double time) {
  constexpr double kRounding = 0.001;  // Many containers round to the millisecond.
  const double fps = context_.run->options.fps;
  if (fps == 0) return true;
  const double interval = std::floor((time + kRounding) * fps);
  return std::exchange(last_interval_, interval) != interval;
}

void play_file(const FeedContext& context, size_t source, media::Input& input) {
  RunState& run = *context.run;
  const std::string& name = run.entries[source].location.name;
  run.meter.open_stream(source, name, false);
  run.meter.update_stream(source, [](Summary::Stream& stream) { stream.up = true; });
  Feed feed(context, source, false);
  std::optional<media::VideoDecoder> decoder;
  int64_t frames = 0;
  while (const std::optional<media::Packet> packet = input.read()) {
    if (!decoder || decoder->track() != packet->track) {
      frames += feed.finish(decoder);
      decoder.emplace(packet->track, context.pool, context.decoding);
    }
    frames += feed.decode(*decoder, *packet);
    if (input.duration() > 0) run.meter.set_progress(source, feed.time() / input.duration());
  }
  frames += feed.finish(decoder);

  const std::string damage = input.damage().empty() ? feed.damage() : input.damage();
  if (frames == 0)
    fail("it holds no image or video that can be decoded{}", damage.empty() ? "" : ": " + damage);
  if (!damage.empty()) {
    run.notify({name, text("the video is damaged ({}); {} frames could be decoded", damage, frames)});
  }
}

}  // namespace darter::stream
