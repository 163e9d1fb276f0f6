// A live source has two threads. One connects, reads and reconnects; the other decodes.
#include <algorithm>
#include <thread>
#include <utility>

#include "base/format.h"
#include "stream/files/player.h"
#include "stream/packet_queue.h"
#include "stream/stand_in.h"

namespace darter::stream {
namespace {

constexpr Seconds kLongestLag{1};
// A sound stream's decoder may be this far behind, as a playlist's is after the pause between two segments.
constexpr int kPacketsHeldBack = 16;

// Doubles, but stays short at first, so that a camera that restarts is back within half a second.
Seconds back_off(int failures, Seconds down_for) {
  constexpr Seconds kFirst{0.1}, kLongOutage{30};
  const Seconds longest{down_for < kLongOutage ? 0.25 : 2.0};
  return std::min(kFirst * (1 << std::min(failures, 8)), longest);
}

class LiveDecoder {
 public:
  LiveDecoder(const FeedContext& context, const EntryPointer& source)
      : queue(std::max(kLongestLag, context.scheduler.max_latency())),
        context_(context),
        source_(source->id),
        feed_(context, source, true),
        thread_([this] { decode_packets(); }) {}
  ~LiveDecoder() {
    queue.close();
    thread_.join();
  }

  // Whether this connection has given a frame within the timeout. Fails if it cannot be decoded.
  bool works(int connection) {
    const std::lock_guard lock(mutex_);
    if (failed_connection_ == connection) throw Error(failure_);
    return working_connection_ == connection &&
           Clock::now() - last_frame_.load() < context_.run->options.timeout;
  }

  void put(media::Packet packet, int connection) {
    ++packets_since_frame_;
    queue.put(std::move(packet), connection);
  }
  bool is_over() const { return is_over_; }
  int packets_since_frame() const { return packets_since_frame_; }

  PacketQueue queue;

 private:
  void decode_packets() {
    const media::PixelLimit limit(context_.run->options.max_pixels);
    while (const std::optional<PacketQueue::Element> element = queue.take()) {
      if (element->dropped_before > 0) feed_.skip(element->dropped_before);
      try {
        if (decode(element->packet) == 0) continue;
        is_over_ = feed_.chooser().is_over(feed_.time());
        last_frame_ = Clock::now();
        packets_since_frame_ = 0;
        // Counted here, since a short connection may be over before its first frame is decoded.
        const int previous = working_connection_.exchange(element->connection);
        if (previous < 0 || previous == element->connection) continue;
        context_.run->meter.update_stream(source_, [](Summary::Stream& stream) { ++stream.reconnects; });
      } catch (const std::exception& error) {
        decoder_.reset();
        const std::lock_guard lock(mutex_);
        failed_connection_ = element->connection;
        failure_ = error.what();
      }
    }
  }

  void start_decoder(const media::Packet& packet, std::optional<StandIn::Making>& making) {
    media::DecoderOptions options = context_.decoding;
    options.low_delay = true;
    decoder_ = StandIn::start(packet, context_.pool, options, making, stand_in_);
  }

  int decode(const media::Packet& packet) {
    if (decoder_ && decoder_->track() != packet.track) feed_.finish(decoder_);
    if (!decoder_) stand_in_.reset();
    if (!packet.data) return 0;
    std::optional<StandIn::Making> making;
    if (!decoder_) start_decoder(packet, making);
    int frames = 0;
    if (auto relief = stand_in_ && packet.key ? stand_in_->relief() : std::nullopt) {
      frames = feed_.hand_over(*decoder_, std::move(*relief));
      stand_in_.reset();
    }
    const bool keyframes_only = stand_in_ && !stand_in_->takes_every_frame();
    if (keyframes_only && !packet.key) {
      feed_.skip(1);
      return 0;
    }
    frames += feed_.decode(*decoder_, packet);
    if (keyframes_only) frames += feed_.restart(*decoder_);
    // A UDP sender can change its codec without any connection ending.
    constexpr int kMostBadPackets = 60;
    if (decoder_->packets_since_sound_frame() > kMostBadPackets) fail("its video cannot be decoded");
    return frames;
  }

  const FeedContext& context_;
  const size_t source_;
  Feed feed_;
  std::optional<media::VideoDecoder> decoder_;
  std::optional<StandIn> stand_in_;
  std::atomic<int> working_connection_ = -1, packets_since_frame_ = 0;
  std::atomic<Clock::time_point> last_frame_;
  std::atomic<bool> is_over_ = false;
  std::mutex mutex_;
  int failed_connection_ = -1;
  std::string failure_;
  std::thread thread_;
};

// Tells the user and the meter when a source goes down or comes back, and not of each attempt in between.
class Status {
 public:
  Status(RunState& run, const Entry& source) : run_(run), name_(source.location.name), source_(source.id) {
    run.meter.open_stream(source_, name_, run.options.name, true);
  }

  void set_up() {
    if (up_) return;
    if (!reason_.empty()) run_.notify({name_, "is up"});
    run_.meter.update_stream(source_, [](Summary::Stream& stream) { stream.up = true; });
    up_ = true;
    failures_ = refusals_ = 0;
    pictureless_ = false;
    reason_.clear();
  }

  // Packets come, but no frame comes of them. It may only be a long way to the next keyframe.
  void set_pictureless() {
    if (std::exchange(pictureless_, true)) return;
    run_.notify({name_, text("is connected, but has given no picture for {:g} s; it may send no keyframes",
                             run_.options.timeout.count())});
    run_.meter.update_stream(source_, [](Summary::Stream& stream) { stream.up = false; });
    up_ = false;
    reason_ = "no picture";
  }

  // Many cameras lock an account after a few wrong passwords.
  Seconds set_denied(const std::string& reason) {
    constexpr Seconds kFirst{30}, kLongest{900};
    const Seconds pause = std::min(kFirst * (1 << std::min(refusals_, 8)), kLongest);
    if (refusals_++ == 0) {
      reason_ = reason;
      run_.notify(
          {name_,
           text("is down: it refuses the name or password ({}); trying again in {:g} s, then less often",
                reason, pause.count())});
    }
    set_down(reason);
    return pause;
  }

  // Returns how long to wait before the next attempt.
  Seconds set_down(const std::string& reason) {
    if (reason_.empty() || (std::exchange(pictureless_, false) && failures_ == 0)) {
      run_.notify({name_, text("is down ({}); reconnecting", reason)});
      down_since_ = Clock::now();
    }
    run_.meter.update_stream(source_, [](Summary::Stream& stream) { stream.up = false; });
    up_ = false;
    reason_ = reason;
    return back_off(failures_++, Clock::now() - down_since_);
  }

 private:
  RunState& run_;
  const std::string name_;
  const size_t source_;
  bool up_ = false;
  std::string reason_;
  int failures_ = 0, refusals_ = 0;
  bool pictureless_ = false;
  Clock::time_point down_since_;
};

}  // namespace

void play_live(const FeedContext& context, const EntryPointer& source,
               const std::function<std::unique_ptr<media::Input>()>& first) {
  RunState& run = *context.run;
  Status status(run, *source);
  std::optional<LiveDecoder> decoder;
  for (int connection = 0; !source->stopped; ++connection) {
    std::unique_ptr<media::Input> input;
    std::string reason = "the stream ended";
    bool denied = false;
    try {
      input = connection == 0 ? first() : std::make_unique<media::Input>(context.connect(*source));
      // A playlist that was live may be served as finished later. Playing it would repeat its frames.
      if (input->live()) {
        if (!decoder) decoder.emplace(context, source);
        const Clock::time_point patience = media::after(Clock::now(), run.options.timeout);
        while (std::optional<media::Packet> packet = input->read()) {
          decoder->put(std::move(*packet), connection);
          if (decoder->is_over()) return;
          if (decoder->works(connection)) {
            status.set_up();
          } else if (Clock::now() > patience && decoder->packets_since_frame() > kPacketsHeldBack) {
            status.set_pictureless();
          }
        }
      }
    } catch (const Error& error) {
      reason = error.what();
      denied = dynamic_cast<const media::AccessDenied*>(&error) != nullptr;
    }
    if (input && !input->live() && !decoder) return play_file(context, source, *input);
    if (decoder) decoder->queue.end_connection(connection);
    input.reset();
    if (source->stopped) break;
    run.sleep(*source, denied ? status.set_denied(reason) : status.set_down(reason));
  }
}

}  // namespace darter::stream
