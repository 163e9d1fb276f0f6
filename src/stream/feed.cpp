#include "stream/feed.h"

#include <algorithm>
#include <utility>

namespace darter::stream {

media::Access FeedContext::access_for(const Entry& source) const {
  const RunOptions& options = run->options;
  return {options.timeout, options.tls_verify || !options.ca_file.empty(), options.ca_file, &source.stopped};
}

std::unique_ptr<media::Connection> FeedContext::connect(const Entry& source) const {
  return std::make_unique<media::Connection>(source.location, access_for(source));
}

Feed::Feed(const FeedContext& context, EntryPointer source, bool live)
    : context_(context),
      meter_(context.run->meter),
      source_(std::move(source)),
      live_(live),
      chooser_(context.run->options, live || context.replays() ? -1 : context.run->finished_frame(*source_)) {
}

Feed::~Feed() { wait_for_results(); }

void Feed::wait_for_results() {
  if (channel_) context_.scheduler.close(*channel_);
  channel_.reset();
}

int Feed::finish(std::optional<media::VideoDecoder>& decoder) {
  const int frames = decoder ? decode(*decoder, {}) : 0;
  foreseen_.reset();
  if (!decoder) return 0;
  // An NVDEC decoder goes with its last frame, which takes long enough to hold up every source's results.
  if (nvdec_) wait_for_results();
  note_damage(decoder->damage());
  decoder.reset();
  return frames;
}

void Feed::spare(std::optional<media::VideoDecoder>& decoder, const media::Packet& keyframe) {
  if (!foreseen_ || !decoder || !decoder->can_be_spared()) return;
  // Draining it would make FFmpeg create NVDEC's decoder anew, so later frames push the last ones out.
  for (int held = decoder->most_frames_held(); held > 0; --held)
    decode(*decoder, media::hidden_copy(keyframe));
  if (foreseen_->empty() && decoder->can_be_spared())
    context_.spare_decoders->keep(*std::exchange(decoder, std::nullopt));
}

int Feed::decode(media::VideoDecoder& decoder, const media::Packet& packet) {
  auto start = Clock::now();
  decoder.send(packet);
  for (int frames = 0;; ++frames) {
    std::optional<media::Frame> frame = decoder.receive();
    if (frame || frames == 0) meter_.add_time(Stage::decode, start, Clock::now() - start, frame ? 1 : 0);
    if (!frame) return frames;
    const bool restarted = std::exchange(track_, decoder.track()) != decoder.track() && live_;
    take(std::move(*frame), decoder.uses_nvdec(), restarted, !live_ || decoder.has_timestamps());
    start = Clock::now();
  }
}

void Feed::take(media::Frame frame, bool nvdec, bool restarted, bool stamped) {
  if (std::exchange(nvdec_, nvdec) != nvdec)
    meter_.update_stream(source_->id, [&](Summary::Stream& stream) { stream.nvdec = nvdec; });
  std::optional<Item> item = to_item(std::move(frame), restarted, stamped);
  if (!item) return;
  if (clip_) {
    item->earlier = std::move(clip_->earlier);
    item->earlier.push_back(std::move(clip_->frame));
  }
  clip_ = std::move(item);
  if (clip_->earlier.size() + 1 == context_.clip_length) finish_clip();
}

int Feed::restart(media::VideoDecoder& decoder) {
  const int frames = decode(decoder, {});
  decoder.restart();
  return frames;
}

int Feed::hand_over(media::VideoDecoder& decoder, media::VideoDecoder successor) {
  const int frames = restart(decoder);
  note_damage(decoder.damage());
  successor.take_over_from(decoder);
  decoder = std::move(successor);
  return frames;
}

std::optional<Item> Feed::to_item(media::Frame frame, bool restarted, bool stamped) {
  int64_t number = 0;
  if (foreseen_) {
    const auto found = std::ranges::find(*foreseen_, frame.stamp, &Foreseen::stamp);
    if (found == foreseen_->end()) return std::nullopt;
    number = found->number;
    frame.time = found->time;
    foreseen_->erase(foreseen_->begin(), found + 1);
  } else {
    connection_ += restarted ? 1 : 0;
    time_ = frame.time =
        timeline_.place(stamped ? std::optional(frame.time) : std::nullopt, frame.arrived, restarted);
    number = number_++;
    if (!chooser_.wants(number, time_, frame.key)) return std::nullopt;
  }
  return Item{.frame = std::move(frame),
              .source = source_,
              .number = number,
              .kind = live_ ? Item::Kind::live : Item::Kind::recorded,
              .connection = connection_};
}

bool Feed::foresee(int64_t stamp, double time, bool key) {
  if (!foreseen_) foreseen_.emplace();
  time_ = timeline_.place(time, {}, false);
  const int64_t number = number_++;
  if (!chooser_.wants(number, time_, key)) return false;
  foreseen_->push_back({stamp, number, time_});
  return true;
}

void Feed::finish_clip() {
  if (clip_) pass_on(*std::exchange(clip_, std::nullopt));
}

void Feed::pass_on(Item item) {
  meter_.count_waiting(1);
  if (!channel_) channel_ = context_.scheduler.open(context_.client);
  if (!live_) {
    context_.scheduler.push(*channel_, std::move(item));
  } else if (context_.scheduler.offer(*channel_, std::move(item))) {
    meter_.count_waiting(-1);
    meter_.count_dropped(source_->id, 1);
  }
}

void Feed::skip(int64_t frames) {
  number_ += frames;
  meter_.count_dropped(source_->id, frames);
}

}  // namespace darter::stream
