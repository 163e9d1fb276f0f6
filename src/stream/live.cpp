// A live source has two threads. One connects, reads and reconnects; the other decodes.
#include <algorithm>
#include <thread>

#include "base/format.h"
#include "stream/feed.h"
#include "stream/packet_queue.h"

namespace darter::stream {
namespace {

constexpr Seconds kLongestLag{1};

// Doubles, but stays short at first, so that a camera that restarts is back within half a second.
Seconds back_off(int failures, Seconds down_for) {
  constexpr Seconds kFirst{0.1}, kLongOutage{30};
  const Seconds longest{down_for < kLongOutage ? 0.25 : 2.0};
  return std::min(kFirst * (1 << std::min(failures, 8)), longest);
}

class LiveDecoder {
 public:
  LiveDecoder(const FeedContext& context, size_t source)
      : queue(std::max(kLongestLag, context.scheduler.max_latency())),
        context_(context),
        source_(source),
        feed_(context, source, true),
        thread_([this] { decode_packets(); }) {}
  ~LiveDecoder() {
    queue.close();
    thread_.join();
  }

  // Whether this connection has given a frame. Fails if it cannot be decoded.
  bool works(int connection) {
    const std::lock_guard lock(mutex_);
    if (failed_connection_ == connection) throw Error(failure_);
    return working_connection_ == connection;
  }

  PacketQueue queue;

 private:
  void decode_packets() {
    while (const std::optional<PacketQueue::Element> element = queue.take()) {
      if (element->dropped_before > 0) feed_.skip(element->dropped_before);
      try {
        if (decode(element->packet) == 0) continue;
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

  int decode(const media::Packet& packet) {
    if (decoder_ && decoder_->track() != packet.track) feed_.finish(decoder_);
    if (!packet.data) return 0;
    if (!decoder_) {
      media::DecoderOptions options = context_.decoding;
      options.low_delay = true;
      decoder_.emplace(packet.track, context_.pool, options);
    }
    const int frames = feed_.decode(*decoder_, packet);
    // A UDP sender can change its codec without any connection ending.
    constexpr int kMostBadPackets = 60;
    if (decoder_->packets_since_sound_frame() > kMostBadPackets) fail("its video cannot be decoded");
    return frames;
  }

  const FeedContext& context_;
  const size_t source_;
  Feed feed_;
  std::optional<media::VideoDecoder> decoder_;
  std::atomic<int> working_connection_ = -1;
  std::mutex mutex_;
  int failed_connection_ = -1;
  std::string failure_;
  std::thread thread_;
};

// Tells the user and the meter when a source goes down or comes back, and not of each attempt in between.
class Status {
 public:
  Status(RunState& run, size_t source) : run_(run), source_(source) {
    run.meter.open_stream(source, name(), true);
  }

  void set_up() {
    if (up_) return;
    if (!reason_.empty()) run_.notify({name(), "is up"});
    run_.meter.update_stream(source_, [](Summary::Stream& stream) { stream.up = true; });
    up_ = true;
    failures_ = 0;
    reason_.clear();
  }

  // Returns how long to wait before the next attempt.
  Seconds set_down(const std::string& reason) {
    if (reason_.empty()) {
      run_.notify({name(), text("is down ({}); reconnecting", reason)});
      down_since_ = Clock::now();
    }
    run_.meter.update_stream(source_, [](Summary::Stream& stream) { stream.up = false; });
    up_ = false;
    reason_ = reason;
    return back_off(failures_++, Clock::now() - down_since_);
  }

 private:
  const std::string& name() const { return run_.entries[source_].location.name; }

  RunState& run_;
  const size_t source_;
  bool up_ = false;
  std::string reason_;
  int failures_ = 0;
  Clock::time_point down_since_;
};

}  // namespace

void play_live(const FeedContext& context, size_t source) {
  RunState& run = *context.run;
  const media::Location& location = run.entries[source].location;
  Status status(run, source);
  std::optional<LiveDecoder> decoder;
  for (int connection = 0; !run.ended(); ++connection) {
    std::optional<media::Input> input;
    std::string reason = "the stream ended";
    try {
      input.emplace(location, run.options.timeout, run.ended());
      // A playlist that was live may be served as finished later. Playing it would repeat its frames.
      if (input->live()) {
        if (!decoder) decoder.emplace(context, source);
        while (std::optional<media::Packet> packet = input->read()) {
          decoder->queue.put(std::move(*packet), connection);
          if (decoder->works(connection)) status.set_up();
        }
      }
    } catch (const Error& error) {
      reason = error.what();
    }
    if (input && !input->live() && !decoder) return play_file(context, source, *input);
    if (decoder) decoder->queue.end_connection(connection);
    input.reset();
    run.sleep(status.set_down(reason));
  }
}

}  // namespace darter::stream
