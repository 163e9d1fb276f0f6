#include "stream/feed.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "stream/skipper.h"

namespace darter::stream {
namespace {

// Whether an earlier run has reached a file's last frame. Counting its packets is much quicker than playing
// it.
bool is_finished(const FeedContext& context, const Entry& source) {
  const int64_t finished = context.run->finished_frame(source);
  if (finished < 0 || source.location.kind != media::Location::Kind::file) return false;
  media::Input input(context.connect(source));
  for (int64_t packets = 0; input.read(); ++packets) {
    if (packets > finished) return false;
  }
  return true;
}

}  // namespace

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
    if (std::optional<Item> item = to_item(std::move(*frame), decoder)) {
      if (clip_) {
        item->earlier = std::move(clip_->earlier);
        item->earlier.push_back(std::move(clip_->frame));
      }
      clip_ = std::move(item);
      if (clip_->earlier.size() + 1 == context_.clip_length) finish_clip();
    }
    start = Clock::now();
  }
}

void Feed::restart(media::VideoDecoder& decoder) {
  decode(decoder, {});
  decoder.restart();
}

std::optional<Item> Feed::to_item(media::Frame frame, const media::VideoDecoder& decoder) {
  int64_t number = 0;
  if (foreseen_) {
    const auto found = std::ranges::find(*foreseen_, frame.stamp, &Foreseen::stamp);
    if (found == foreseen_->end()) return std::nullopt;
    number = found->number;
    frame.time = found->time;
    foreseen_->erase(foreseen_->begin(), found + 1);
  } else {
    const bool restarted = std::exchange(track_, decoder.track()) != decoder.track() && live_;
    connection_ += restarted ? 1 : 0;
    const bool stamped = !live_ || decoder.has_timestamps();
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

void play_file(const FeedContext& context, const EntryPointer& source, media::Input& input) {
  RunState& run = *context.run;
  const std::string& name = source->location.name;
  run.meter.open_stream(source->id, name, run.options.name, false);
  run.meter.update_stream(source->id, [](Summary::Stream& stream) { stream.up = true; });
  if (context.replays() && is_finished(context, *source)) return;
  Feed feed(context, source, false);
  std::optional<media::VideoDecoder> decoder;
  const auto decode = [&](const media::Packet& packet) {
    if (decoder && decoder->track() != packet.track) feed.finish(decoder);
    if (!decoder) decoder.emplace(packet.track, context.pool, context.decoding);
    feed.decode(*decoder, packet);
  };
  // It reads ahead, which would hold a pipe's frames back.
  Skipper skipper(feed, decoder, decode,
                  !feed.chooser().wants_all() && source->location.kind != media::Location::Kind::pipe);
  while (!feed.chooser().is_over(feed.time())) {
    std::optional<media::Packet> packet = input.read();
    if (!packet) break;
    skipper.put(std::move(*packet));
    if (input.duration() > 0) run.meter.set_progress(source->id, feed.time() / input.duration());
  }
  skipper.finish();
  feed.finish(decoder);
  feed.finish_clip();

  const int64_t frames = feed.frames();
  const std::string damage = input.damage().empty() ? feed.damage() : input.damage();
  if (frames == 0)
    fail("it holds no image or video that can be decoded{}", damage.empty() ? "" : ": " + damage);
  if (!damage.empty()) {
    run.notify({name, text("the video is damaged ({}); {} frames could be decoded", damage, frames)});
  }
}

}  // namespace darter::stream
