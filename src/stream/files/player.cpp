#include "stream/files/player.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "stream/files/parts.h"
#include "stream/files/skipper.h"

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

bool starts_afresh(const media::Packet& packet) {
  const std::optional<media::Coding> coding = packet.key ? media::coding_of(packet) : std::nullopt;
  return coding && coding->entry == media::Coding::Entry::clean;
}

}  // namespace

Player::Player(const FeedContext& context, Feed& feed, double seconds)
    : context_(context), feed_(feed), seconds_(seconds) {}

Player::~Player() = default;

void Player::put(const media::Packet& packet) {
  if (track_ && track_ != packet.track) finish();
  std::optional<StandIn::Making> making;
  if (!std::exchange(track_, packet.track)) {
    const int workers = seconds_ > 0 ? Parts::most_workers(context_, packet, seconds_) : 1;
    media::DecoderOptions options = context_.decoding;
    if (context_.holds_frames_long || feed_.foresees()) options.device_pool = context_.device_pool;
    if (workers > 1) {
      parts_ = std::make_unique<Parts>(context_, feed_, packet, workers);
    } else if (feed_.foresees()) {
      if (starts_afresh(packet)) {
        first_ = packet;
        decoder_ = context_.spare_decoders->take(track_);
      }
      // So few frames may be wanted that the CPU is done before NVDEC is ready.
      if (!decoder_) decoder_ = StandIn::start(packet, context_.pool, options, making, stand_in_);
      cuts_ = {};
    } else {
      decoder_.emplace(packet.track, context_.pool, options);
    }
  }
  const bool stands_in = stand_in_ && stand_in_->is_wanted();
  if (const auto cut = stands_in ? cuts_.before(packet) : std::nullopt; cut && !cut->open && decoder_) {
    std::optional<media::VideoDecoder> relief = stand_in_->relief();
    if (!relief && first_ && (relief = context_.spare_decoders->take(track_))) relief->warm_up(*first_);
    if (relief) {
      feed_.hand_over(*decoder_, std::move(*relief));
      stand_in_->dismiss();
    }
  }
  if (first_ && starts_afresh(packet)) latest_keyframe_ = packet;
  if (parts_) parts_->put(packet);
  if (decoder_) feed_.decode(*decoder_, packet);
}

void Player::restart() {
  if (parts_) parts_->put({});
  if (decoder_) feed_.restart(*decoder_);
}

void Player::finish() {
  if (parts_) std::exchange(parts_, nullptr)->finish();
  if (std::exchange(first_, std::nullopt)) feed_.spare(decoder_, latest_keyframe_);
  feed_.finish(decoder_);
  stand_in_.reset();
  track_.reset();
}

void play_file(const FeedContext& context, const EntryPointer& source, media::Input& input) {
  RunState& run = *context.run;
  const std::string& name = source->location.name;
  run.meter.open_stream(source->id, name, run.options.name, false);
  run.meter.update_stream(source->id, [](Summary::Stream& stream) { stream.up = true; });
  if (context.replays() && is_finished(context, *source)) return;
  Feed feed(context, source, false);
  // Both read ahead, which would hold a pipe's frames back.
  const media::Location::Kind kind = source->location.kind;
  const double end = run.options.end.count() > 0 ? run.options.end.count() : input.duration();
  const double seconds = std::min(end, input.duration()) - run.options.start.count();
  Player player(context, feed, kind == media::Location::Kind::file ? seconds : 0);
  Skipper skipper(feed, player, !feed.chooser().wants_all() && kind != media::Location::Kind::pipe);
  while (!feed.chooser().is_over(feed.time())) {
    std::optional<media::Packet> packet = input.read();
    if (!packet) break;
    skipper.put(std::move(*packet));
    if (input.duration() > 0) run.meter.set_progress(source->id, feed.time() / input.duration());
  }
  skipper.finish();
  player.finish();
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
