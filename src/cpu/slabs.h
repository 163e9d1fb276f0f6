#pragma once

#include <cstddef>
#include <memory>

namespace darter::cpu {

// Cuts packed weights out of large runs of pages, so that small ones get huge pages too. A run is freed with
// the last piece of it.
class Slabs {
 public:
  // Zeroed, and aligned to a cache line.
  std::shared_ptr<float> allocate(size_t floats);

 private:
  void touch_used_pages();

  std::shared_ptr<std::byte> slab_;
  size_t size_ = 0, used_ = 0, touched_ = 0;
  int slow_pages_ = 0;
};

}  // namespace darter::cpu
