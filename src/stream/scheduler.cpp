#include "stream/scheduler.h"

#include <algorithm>

#include "media/video/nvdec.h"

namespace darter::stream {
namespace {

constexpr size_t kFewestFrames = 4;
constexpr size_t kMostChannelBytes = size_t{1} << 29;

// Networks deliver in bursts, which a live frame may sit out for this long. A source that has dropped a frame
// is overloaded instead, and for a while its newest frames are worth more than its oldest.
constexpr Seconds kLongestBurst{0.5};
constexpr Seconds kOverloadLasts{2};
constexpr Seconds kLongestBacklog{0.025};

bool has_room(const Channel& channel) { return channel.waiting.size() + channel.in_batches < channel.limit; }
bool can_give(const Channel& channel) {
  return !channel.waiting.empty() && (!channel.client || channel.client->has_room());
}

}  // namespace

Scheduler::Scheduler(int largest_batch, Seconds max_latency, std::vector<int> smaller_batches,
                     bool has_followers)
    : largest_batch_(largest_batch),
      max_latency_(max_latency),
      smaller_batches_(std::move(smaller_batches)),
      batches_held_(has_followers ? 6 : 3) {}

std::shared_ptr<Channel> Scheduler::open(std::shared_ptr<Client> client) {
  auto channel = std::make_shared<Channel>();
  channel->client = std::move(client);
  const std::lock_guard lock(mutex_);
  channels_.push_back(channel);
  return channel;
}

// Together the channels hold three batches: one being decoded, one being copied and one being computed. As
// many again wait for second models.
size_t Scheduler::limit_for(const media::Frame& frame) const {
  // The decoder holds one more, which waits for room.
  if (frame.bytes() == 0) return media::kNvdecFramesHeld - 1;
  const size_t share = batches_held_ * largest_batch_ / std::max<size_t>(channels_.size() - 1, 1);
  return std::max(kFewestFrames, std::min(share, kMostChannelBytes / frame.bytes()));
}

void Scheduler::enqueue(Channel& channel, Item item) {
  if (channel.client->has_ended()) return;
  channel.waiting.push_back(std::move(item));
  work_.notify_one();
}

void Scheduler::push(Channel& channel, Item item) {
  std::unique_lock lock(mutex_);
  channel.limit = limit_for(item.frame);
  work_.notify_one();  // A lower limit may have made a batch due.
  channel.changed.wait(lock, [&] { return has_room(channel) || channel.client->has_ended(); });
  enqueue(channel, std::move(item));
}

bool Scheduler::offer(Channel& channel, Item item) {
  std::optional<Item> dropped;  // Freed after the lock is released.
  std::unique_lock lock(mutex_);
  channel.live = true;
  channel.limit = limit_for(item.frame);
  const auto can_enter = [&] { return has_room(channel) || channel.client->has_ended(); };
  if (Clock::now() > media::after(channel.last_drop, kOverloadLasts)) {
    const Seconds patience = std::max(kLongestBurst, max_latency_);
    channel.changed.wait_until(lock, media::after(item.frame.arrived, patience), can_enter);
  }
  // While all its frames are in batches there is none to drop.
  channel.changed.wait(lock, [&] { return can_enter() || !channel.waiting.empty(); });
  if (!can_enter()) {
    dropped = std::move(channel.waiting.front());
    channel.waiting.pop_front();
    channel.last_drop = Clock::now();
  }
  enqueue(channel, std::move(item));
  return dropped.has_value();
}

void Scheduler::close(Channel& channel) {
  std::deque<Item> abandoned;
  std::unique_lock lock(mutex_);
  channel.closing = true;
  work_.notify_one();
  channel.changed.wait(
      lock, [&] { return channel.waiting.size() + channel.in_batches == 0 || channel.client->has_ended(); });
  abandoned.swap(channel.waiting);
  channels_.remove_if([&](const std::shared_ptr<Channel>& other) { return other.get() == &channel; });
  work_.notify_one();
}

void Scheduler::submit(std::vector<Item> items) {
  const std::lock_guard lock(mutex_);
  for (Item& item : items) submitted_->waiting.push_back(std::move(item));
  if (submitted_are_due()) work_.notify_one();
}

std::shared_ptr<void> Scheduler::hold(const Item& item) {
  const auto let_go = [this, channel = item.channel](void* /*nothing*/) {
    const std::lock_guard lock(mutex_);
    --channel->in_batches;
    channel->changed.notify_all();
    work_.notify_one();
  };
  {
    const std::lock_guard lock(mutex_);
    ++item.channel->in_batches;
  }
  return {nullptr, let_go};
}

// A small batch takes the device almost as long as a larger one. So under load the batches only grow, and
// clients that each wait for their answer fall into groups that take turns.
bool Scheduler::submitted_are_due() const {
  const size_t needed = batches_out_ == 0 ? 1 : batches_out_ == 1 ? last_batch_ : largest_batch_;
  return submitted_->waiting.size() >= needed;
}

// Where much of a batch would be padding, a smaller one is filled and the rest go with the next.
size_t Scheduler::next_batch_size() const {
  constexpr size_t kFewestWorthABatch = 16;
  const size_t waiting = submitted_->waiting.size();
  if (std::ranges::count_if(channels_, [](const auto& channel) { return can_give(*channel); }) > 1)
    return largest_batch_;
  size_t padded = largest_batch_;
  for (const size_t smaller : smaller_batches_) {
    if (smaller < waiting)
      return smaller >= kFewestWorthABatch && 4 * waiting < 3 * padded ? smaller : padded;
    padded = smaller;
  }
  return largest_batch_;
}

Clock::time_point Scheduler::next_batch_time() const {
  constexpr auto kNow = Clock::time_point::min(), kNever = Clock::time_point::max();
  if (submitted_are_due()) return kNow;
  size_t frames = 0, at_work = 0;
  bool more_is_near = false, is_pressed = false, has_live = false;
  Clock::time_point oldest = kNever;
  for (const auto& channel : channels_) {
    if (channel == submitted_) continue;
    // A live source that has given its frame will not have another for a long time.
    more_is_near |= !channel->closing && (!channel->live || channel->waiting.empty());
    at_work += channel->in_batches;
    if (!can_give(*channel)) continue;
    has_live |= channel->live;
    // Its decoder needs the other half to go on with while this one is computed.
    is_pressed |= 2 * channel->waiting.size() >= channel->limit;
    frames += channel->waiting.size();
    oldest = std::min(oldest, channel->waiting.front().frame.arrived);
  }
  if (frames == 0) return kNever;
  if (frames >= largest_batch_ || !more_is_near) return kNow;
  // A small batch would only join the frames that wait further on, as for second models.
  if (at_work >= largest_batch_ && !has_live) return media::after(oldest, kLongestBacklog);
  return is_pressed ? kNow : media::after(oldest, max_latency_ - service_time_);
}

std::vector<Item> Scheduler::take_batch() {
  std::vector<Item> batch;
  std::unique_lock lock(mutex_);
  while (!stopped_ && batch.empty()) {
    const Clock::time_point due = next_batch_time();
    if (due > Clock::now()) {
      work_.wait_until(lock, due);
      continue;
    }
    const size_t most = next_batch_size();
    size_t passed_over = 0;
    while (passed_over < channels_.size() && batch.size() < most) {
      channels_.splice(channels_.end(), channels_, channels_.begin());
      Channel& channel = *channels_.back();
      if (!can_give(channel)) {
        ++passed_over;
        continue;
      }
      batch.push_back(std::move(channel.waiting.front()));
      batch.back().channel = channels_.back();
      if (channel.client) batch.back().client = channel.client;
      channel.waiting.pop_front();
      ++channel.in_batches;
      passed_over = 0;
    }
  }
  ++batches_out_;
  last_batch_ = batch.size();
  return batch;
}

void Scheduler::release(std::vector<Item> batch, Seconds service_time) {
  // First, so that NVDEC has its surfaces back before the decoders go on.
  for (Item& item : batch) {
    item.drop_frames();
    item.token.reset();
  }
  const std::lock_guard lock(mutex_);
  constexpr double kWeight = 0.2;
  service_time_ += kWeight * (service_time - service_time_);
  for (const Item& item : batch) {
    --item.channel->in_batches;
    item.channel->changed.notify_all();
  }
  --batches_out_;
  work_.notify_one();
}

void Scheduler::wake() {
  const std::lock_guard lock(mutex_);
  // Every served picture ends a client, and the submitted items never wait for one.
  if (channels_.size() > 1) work_.notify_one();
  for (const auto& channel : channels_) {
    if (channel->client && channel->client->has_ended()) channel->changed.notify_all();
  }
}

void Scheduler::stop() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  work_.notify_one();
}

}  // namespace darter::stream
