#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "media/frame.h"

namespace darter::media {

// Recycles the blocks that frames lie in. Pinned and device memory take milliseconds to allocate, and freeing
// either stalls the device. Any thread may use it, and copies share their blocks.
class BufferPool {
 public:
  using Allocate = std::function<std::shared_ptr<std::byte>(size_t bytes)>;

  // `allocate` must align to 64 bytes.
  explicit BufferPool(Allocate allocate);

  // The block returns to the pool with its last reference. It holds whatever its last user left.
  std::shared_ptr<uint8_t> take(size_t bytes) const;
  // For a user that may leave parts of a block in host memory unwritten, as a decoder does with damaged data.
  // The block holds zeros, or what this same `user` left in it.
  std::shared_ptr<uint8_t> take_clean(size_t bytes, uint64_t user) const;
  static uint64_t new_user();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// An upright frame with no gaps between its rows. The caller must write every byte of `pixels`.
struct BlankFrame {
  Frame frame;
  uint8_t* pixels;
};
BlankFrame make_rgb_frame(int width, int height, const BufferPool& pool);
// With one or three channels, of two bytes each above 8 bits.
BlankFrame make_frame(int width, int height, int channels, int bits, const BufferPool& pool);

}  // namespace darter::media
