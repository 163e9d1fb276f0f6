#include "stream/feed.h"

#include <utility>

#include "base/format.h"

namespace darter::stream {

media::Access FeedContext::access_for(const Entry& source) const {
  const RunOptions& options = run->options;
  return {options.timeout, options.tls_verify || !options.ca_file.empty(), options.ca_file, &source.stopped};
}

std::unique_ptr<media::Connection> FeedContext::connect(const Entry& source) const {
  return std::make_unique<media::Connection>(source.location, access_for(source));
}

Feed::Feed(const FeedContext& context, EntryPointer source, bool live)
    : context_(context), meter_(context.run->meter), source_(std::move(source)), live_(live) {}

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
      meter_.update_stream(source_->id, [&](Summary::Stream& stream) { stream.nvdec = nvdec_; });
    }

    const bool restarted = std::exchange(track_, decoder.track()) != decoder.track() && live_;
    const bool stamped = !live_ || decoder.has_timestamps();
    time_ = frame->time =
        timeline_.place(stamped ? std::optional(frame->time) : std::nullopt, frame->arrived, restarted);
    Item item{.frame = std::move(*frame),
              .source = source_,
              .number = number_++,
              .kind = live_ ? Item::Kind::live : Item::Kind::recorded};
    if (sampler_.keeps(time_)) {
      meter_.count_waiting(1);
      if (!channel_) channel_ = context_.scheduler.open(context_.run);
      if (!live_) {
        context_.scheduler.push(*channel_, std::move(item));
      } else if (context_.scheduler.offer(*channel_, std::move(item))) {
        meter_.count_waiting(-1);
        meter_.count_dropped(source_->id, 1);
      }
    }
    start = Clock::now();
  }
}

void Feed::skip(int64_t frames) {
  number_ += frames;
  meter_.count_dropped(source_->id, frames);
}

void play_file(const FeedContext& context, const EntryPointer& source, media::Input& input) {
  RunState& run = *context.run;
  const std::string& name = source->location.name;
  run.meter.open_stream(source->id, name, false);
  run.meter.update_stream(source->id, [](Summary::Stream& stream) { stream.up = true; });
  Feed feed(context, source, false);
  std::optional<media::VideoDecoder> decoder;
  int64_t frames = 0;
  while (const std::optional<media::Packet> packet = input.read()) {
    if (!decoder || decoder->track() != packet->track) {
      frames += feed.finish(decoder);
      decoder.emplace(packet->track, context.pool, context.decoding);
    }
    frames += feed.decode(*decoder, *packet);
    if (input.duration() > 0) run.meter.set_progress(source->id, feed.time() / input.duration());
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
