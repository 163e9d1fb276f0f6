#include "media/buffer_pool.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <list>
#include <mutex>

namespace darter::media {
namespace {

// A block that nobody has wanted for this long belongs to a size that is gone.
constexpr Seconds kLongestIdle{5};
constexpr size_t kMostIdleBytes = size_t{1} << 30;

// Four sizes to each power of two, so that photos of similar sizes share blocks.
size_t size_class(size_t bytes) {
  const size_t step = std::max<size_t>(std::bit_floor(bytes) / 4, 4096);
  return (bytes + step - 1) / step * step;
}

struct Block {
  std::shared_ptr<std::byte> memory;
  size_t bytes = 0;
  Clock::time_point returned;
  uint64_t user = 0;  // Zero if it may hold anyone's pixels.
};

}  // namespace

struct BufferPool::State : std::enable_shared_from_this<State> {
  Allocate allocate;
  std::mutex mutex;
  std::list<Block> idle;  // The most recently used come first.
  size_t idle_bytes = 0;

  // Prefers a block that this user had last.
  Block take(size_t bytes, uint64_t user) {
    {
      const std::lock_guard lock(mutex);
      auto found = std::find_if(idle.begin(), idle.end(), [&](const Block& block) {
        return block.bytes == bytes && block.user == user;
      });
      if (found == idle.end()) {
        found =
            std::find_if(idle.begin(), idle.end(), [&](const Block& block) { return block.bytes == bytes; });
      }
      if (found != idle.end()) {
        Block block = std::move(*found);
        idle.erase(found);
        idle_bytes -= bytes;
        return block;
      }
    }
    return {allocate(bytes), bytes};
  }

  std::shared_ptr<uint8_t> lend(Block block, uint64_t user) {
    block.user = user;
    auto* address = reinterpret_cast<uint8_t*>(block.memory.get());
    return {address, [state = shared_from_this(), block = std::move(block)](uint8_t*) mutable {
              state->give_back(std::move(block));
            }};
  }

  void give_back(Block block) {
    std::list<Block> expired;  // Freed after the lock is released.
    const std::lock_guard lock(mutex);
    const auto now = block.returned = Clock::now();
    idle_bytes += block.bytes;
    idle.push_front(std::move(block));
    while (!idle.empty() && (idle_bytes > kMostIdleBytes || now - idle.back().returned > kLongestIdle)) {
      idle_bytes -= idle.back().bytes;
      expired.splice(expired.end(), idle, std::prev(idle.end()));
    }
  }
};

BufferPool::BufferPool(Allocate allocate) : state_(std::make_shared<State>()) {
  state_->allocate = std::move(allocate);
}

std::shared_ptr<uint8_t> BufferPool::take(size_t bytes) const {
  return state_->lend(state_->take(size_class(bytes), 0), 0);
}

std::shared_ptr<uint8_t> BufferPool::take_clean(size_t bytes, uint64_t user) const {
  Block block = state_->take(size_class(bytes), user);
  if (block.user != user) std::memset(block.memory.get(), 0, block.bytes);
  return state_->lend(std::move(block), user);
}

uint64_t BufferPool::new_user() {
  static std::atomic<uint64_t> users = 0;
  return ++users;
}

BlankFrame make_rgb_frame(int width, int height, const BufferPool& pool) {
  return make_frame(width, height, 3, 8, pool);
}

BlankFrame make_frame(int width, int height, int channels, int bits, const BufferPool& pool) {
  check_size(width, height);
  const int pitch = width * channels * (bits > 8 ? 2 : 1);
  const size_t bytes = size_t{1} * pitch * height;
  const std::shared_ptr<uint8_t> block = pool.take(bytes);
  // The tests set this, so that a byte which a decoder leaves unwritten shows in the result.
  static const bool poison = std::getenv("DARTER_POISON_FRAMES") != nullptr;
  if (poison) std::memset(block.get(), 0xa5, bytes);
  Frame frame{.owner = block, .host_block = {block.get(), bytes}, .arrived = Clock::now()};
  frame.picture = {.format = channels == 1 ? Picture::Format::grey : Picture::Format::rgb,
                   .width = width,
                   .height = height,
                   .planes = {block.get()},
                   .pitches = {pitch},
                   .bits = bits};
  set_display_size(frame.picture);
  return {std::move(frame), block.get()};
}

}  // namespace darter::media
