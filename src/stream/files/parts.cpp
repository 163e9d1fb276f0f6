#include "stream/files/parts.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace darter::stream {
namespace {

using media::Cut;

constexpr size_t kOpeningPackets = 48;  // A keyframe comes out within so many.
constexpr size_t kMostWaitingPackets = 2000, kMostPacketBytes = size_t{256} << 20;
constexpr size_t kFramesAtHand = 4;  // Of the first part.
constexpr size_t kMostHostBytes = size_t{1} << 30;
constexpr int kThreadsOfAWorker = 4;

// DARTER_VIDEO_PARTS fixes the number of workers, for tests and measurements.
int fixed_workers() {
  constexpr long kMost = 64;
  const char* setting = std::getenv("DARTER_VIDEO_PARTS");
  return setting ? static_cast<int>(std::clamp(std::strtol(setting, nullptr, 10), 0L, kMost)) : 0;
}

int threads_of_a_worker(const FeedContext& context, const media::Packet& packet) {
  return media::tries_nvdec(*packet.track, context.decoding)
             ? 1
             : std::min(context.decoding.threads, kThreadsOfAWorker);
}

}  // namespace

struct Parts::Part {
  enum class State : uint8_t { untried, tried, refused, taken, done };
  struct Decoded {
    media::Frame frame;
    bool nvdec;
  };

  Cut cut;
  State state = State::untried;
  // The opening stays, since the worker of the part before needs it too.
  std::vector<media::Packet> opening;
  std::deque<media::Packet> rest;
  size_t length = 0;
  bool closed = false;
  PartPointer next;
  std::deque<Decoded> frames;
  std::exception_ptr error;
};

// It holds the lock, except while it waits or decodes.
class Parts::Worker {
 public:
  Worker(Parts& parts, bool is_first) : parts_(parts), options_(parts.context_.decoding), is_new_(!is_first) {
    // The first may never get any help.
    if (!is_first) options_.threads = threads_of_a_worker(parts.context_, parts.first_);
    options_.device_pool = parts.context_.device_pool;
  }

  void work(PartPointer first) {
    part_ = std::move(first);
    try {
      for (start_decoder();;) {
        if (!part_) pick();
        part_->state == State::tried ? try_part() : play();
        parts_.for_workers_.notify_all();
      }
    } catch (const Stopped&) {  // NOLINT(bugprone-empty-catch)
    } catch (const std::exception&) {
      if (part_ && part_->state == State::taken) part_->error = std::current_exception();
      if (part_) part_->state = part_->error ? State::done : State::refused;
      parts_.for_workers_.notify_all();
      parts_.for_caller_.notify_one();
    }
    lock_.unlock();
  }

 private:
  using State = Part::State;
  struct Stopped {};

  class Unlocked {
   public:
    explicit Unlocked(Lock& lock) : lock_(lock) { lock_.unlock(); }
    Unlocked(const Unlocked&) = delete;
    Unlocked& operator=(const Unlocked&) = delete;
    ~Unlocked() { lock_.lock(); }

   private:
    Lock& lock_;
  };

  template <class Condition>
  void wait_until(Condition condition) {
    parts_.for_workers_.wait(lock_, [&] { return parts_.stopped_ || condition(); });
    if (parts_.stopped_) throw Stopped();
  }

  void start_decoder() {
    const Unlocked unlocked(lock_);
    decoder_.emplace(parts_.first_.track, parts_.context_.pool, options_);
  }

  void pick() {
    const std::deque<PartPointer>& parts = parts_.parts_;
    wait_until([&] {
      for (size_t i = 0; !part_ && i < std::min(parts.size(), parts_.workers_.size() + 2); ++i) {
        if (parts[i]->state == State::untried) part_ = parts[i];
      }
      return part_ != nullptr;
    });
    part_->state = State::tried;
    position_ = 0;
  }

  // Nothing at the end of the part.
  std::optional<media::Packet> packet_at(Part& part, size_t position) {
    wait_until([&] { return position < part.length || part.closed; });
    if (position == part.length) return std::nullopt;
    if (position < kOpeningPackets) return part.opening[position];
    media::Packet packet = std::move(part.rest.front());
    part.rest.pop_front();
    parts_.packet_bytes_ -= packet.bytes;
    if (part.rest.empty() && !part.closed) parts_.for_caller_.notify_one();
    return packet;
  }

  // An empty packet drains and restarts the decoder.
  template <class Take>
  void decode(const media::Packet& packet, Take take) {
    for (bool is_sent = false;; is_sent = true) {
      std::optional<media::Frame> frame;
      {
        const Unlocked unlocked(lock_);
        const auto start = Clock::now();
        if (!is_sent) decoder_->send(packet);
        frame = decoder_->receive();
        if (frame || !is_sent)
          parts_.context_.run->meter.add_time(Stage::decode, start, Clock::now() - start, frame ? 1 : 0);
        if (!frame && !packet.data) decoder_->restart();
      }
      if (!frame) return;
      take(std::move(*frame));
    }
  }

  void keep(media::Frame frame) {
    wait_until([&] {
      return parts_.frame_bytes_ < parts_.room_ ||
             (part_ == parts_.parts_.front() && part_->frames.size() < kFramesAtHand);
    });
    parts_.frame_bytes_ += frame.bytes();
    part_->frames.push_back({std::move(frame), decoder_->uses_nvdec()});
    if (part_ == parts_.parts_.front()) parts_.for_caller_.notify_one();
  }

  // Restarting makes FFmpeg create NVDEC's decoder anew, so it is avoided where the keyframe allows. The
  // frames that were left in the decoder then come out before it.
  void try_part() {
    const auto drop = [](const media::Frame& /*frame*/) {};
    // Some streams state only once their parameters, their orientation, or the encoder whose faults FFmpeg
    // makes up for.
    if (std::exchange(is_new_, false)) decode(parts_.first_, drop);
    if (part_->cut.open) decode({}, drop);
    // Once the part is refused, it belongs to the worker before, which sees any damage that was real.
    bool is_refused = false;
    const auto look = [&](media::Frame frame) {
      if (part_->state == State::tried && frame.key && frame.stamp == part_->cut.stamp) {
        is_refused |= decoder_->packets_since_sound_frame() > 0;
        if (!is_refused) part_->state = State::taken;
        decoder_->forget_damage();
        parts_.for_workers_.notify_all();
      }
      if (part_->state == State::taken) keep(std::move(frame));
    };
    while (part_->state == State::tried && !is_refused && position_ < kOpeningPackets) {
      const std::optional<media::Packet> packet = packet_at(*part_, position_++);
      if (!packet) break;
      decode(*packet, look);
    }
    if (part_->state == State::tried) std::exchange(part_, nullptr)->state = State::refused;
  }

  void play() {
    const auto take = [&](media::Frame frame) { keep(std::move(frame)); };
    while (const std::optional<media::Packet> packet = packet_at(*part_, position_)) {
      ++position_;
      decode(*packet, take);
    }
    const PartPointer next = part_->next;
    wait_until([&] { return !next || next->state != State::tried; });
    const bool carries_on = next && next->state < State::taken;
    if (carries_on) next->state = State::taken;
    if (!carries_on) next ? decode_up_to(*next) : decode({}, take);
    if (parts_.damage_.empty()) parts_.damage_ = decoder_->damage();
    part_->state = State::done;
    parts_.for_caller_.notify_one();
    part_ = carries_on ? next : nullptr;
    position_ = 0;
  }

  void decode_up_to(Part& next) {
    bool reached = false;
    const auto take = [&](media::Frame frame) {
      reached |= frame.stamp >= next.cut.stamp;
      if (!reached) keep(std::move(frame));
    };
    for (size_t position = 0; !reached; ++position) {
      const std::optional<media::Packet> packet =
          position < kOpeningPackets ? packet_at(next, position) : std::nullopt;
      decode(packet.value_or(media::Packet{}), take);
      reached |= !packet;
    }
  }

  Parts& parts_;
  const media::PixelLimit limit_{parts_.context_.run->options.max_pixels};
  const Decoding decoding_{parts_.context_.run->meter};
  media::DecoderOptions options_;
  std::optional<media::VideoDecoder> decoder_;
  bool is_new_;
  PartPointer part_;
  size_t position_ = 0;
  Lock lock_{parts_.mutex_};
};

int Parts::most_workers(const FeedContext& context, const media::Packet& first, double seconds) {
  // A Hopper card has seven decoders, and each rests while its thread does something else.
  constexpr int kMostOnNvdec = 10;
  constexpr double kSecondsWorthADecoder = 4;
  if (!media::coding_of(first)) return 1;
  if (fixed_workers() > 0) return fixed_workers();
  const int most = media::tries_nvdec(*first.track, context.decoding)
                       ? kMostOnNvdec / context.videos
                       : context.decoding.threads / kThreadsOfAWorker;
  return static_cast<int>(std::clamp<double>(seconds / kSecondsWorthADecoder, 1, std::max(most, 1)));
}

Parts::Parts(const FeedContext& context, Feed& feed, media::Packet first, int most_workers)
    : context_(context),
      feed_(feed),
      first_(std::move(first)),
      most_workers_(most_workers),
      // What is decoded twice at a cut grows with the threads.
      shortest_part_(size_t{12} * (threads_of_a_worker(context, first_) + 1)) {
  const Lock lock(mutex_);
  parts_.push_back(std::make_shared<Part>(Part{.state = Part::State::taken}));
  add_worker();
}

Parts::~Parts() {
  Lock lock(mutex_);
  stopped_ = true;
  for_workers_.notify_all();
  lock.unlock();
  for (const std::future<void>& worker : workers_) worker.wait();
}

void Parts::add_worker() {
  const PartPointer first = workers_.empty() ? parts_.front() : nullptr;
  workers_.push_back(
      std::async(std::launch::async, [this, first] { Worker(*this, first != nullptr).work(first); }));
}

void Parts::put(media::Packet packet) {
  constexpr size_t kShortestOpenPart = 200;  // It pays for a restart.
  const std::optional<Cut> cut = packet.data ? cuts_.before(packet) : std::nullopt;
  Lock lock(mutex_);
  const bool starts_part = cut && parts_.back()->length >= (cut->open ? kShortestOpenPart : shortest_part_);
  if (starts_part) {
    parts_.back()->closed = true;
    parts_.push_back(parts_.back()->next = std::make_shared<Part>(Part{*cut}));
  }
  Part& part = *parts_.back();
  packet_bytes_ += packet.bytes;
  part.length++ < kOpeningPackets ? part.opening.push_back(std::move(packet))
                                  : part.rest.push_back(std::move(packet));
  if (starts_part || part.state != Part::State::untried) for_workers_.notify_all();
  while (!wants_packets()) pass_on(lock);
}

// The first part can always end: the next one gets its opening, and the rest are not needed for that.
bool Parts::wants_packets() const {
  const Part& last = *parts_.back();
  if (parts_.front()->error) return false;
  if (parts_.size() <= 2 && last.rest.empty()) return true;
  return parts_.size() <= workers_.size() + 3 && packet_bytes_ < kMostPacketBytes &&
         last.rest.size() < kMostWaitingPackets;
}

void Parts::pass_on(Lock& lock) {
  const PartPointer part = parts_.front();
  const auto has_news = [&] { return !part->frames.empty() || part->state == Part::State::done; };
  const auto start = Clock::now();
  for_caller_.wait(lock, [&] { return has_news() || (!parts_.back()->closed && wants_packets()); });
  if (!has_news()) return;
  if (part->frames.empty()) {
    if (part->error) std::rethrow_exception(part->error);
    for (const media::Packet& packet : part->opening) packet_bytes_ -= packet.bytes;
    parts_.pop_front();
    part->next.reset();
    return for_workers_.notify_all();
  }

  auto [frame, nvdec] = std::move(part->frames.front());
  part->frames.pop_front();
  const size_t all_room = frame.on_device() ? context_.spare_device_bytes : kMostHostBytes;
  const bool was_full = frame_bytes_ >= room_;
  frame_bytes_ -= frame.bytes();
  if (was_full) for_workers_.notify_all();
  lock.unlock();
  const auto taken = Clock::now();
  feed_.take(std::move(frame), nvdec);
  if (frames_++ > 0) starved_ += taken - start;
  blocked_ += Clock::now() - taken;
  lock.lock();

  constexpr int kFramesBetweenWorkers = 6;
  if (frames_ % kFramesBetweenWorkers != 0) return;
  const bool is_starved = std::exchange(starved_, {}) > std::exchange(blocked_, {}) || fixed_workers() > 0;
  const auto is_untried = [](const PartPointer& other) { return other->state == Part::State::untried; };
  if (is_starved && workers_.size() < most_workers_ && std::ranges::count_if(parts_, is_untried) > 1) {
    room_ = all_room / context_.videos / (most_workers_ - 1) * workers_.size();
    add_worker();
    for_workers_.notify_all();
  }
}

void Parts::finish() {
  Lock lock(mutex_);
  parts_.back()->closed = true;
  for_workers_.notify_all();
  while (!parts_.empty()) pass_on(lock);
  feed_.note_damage(damage_);
}

}  // namespace darter::stream
