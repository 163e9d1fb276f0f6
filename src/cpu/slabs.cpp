#include "cpu/slabs.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>

#include "base/pages.h"
#include "base/shape.h"

namespace darter::cpu {
namespace {

constexpr size_t kSlab = 32 << 20;

}  // namespace

std::shared_ptr<float> Slabs::allocate(size_t floats) {
  const size_t bytes = round_up(floats * sizeof(float), 64);
  if (!slab_ || used_ + bytes > size_) {
    const size_t size = std::max(bytes, kSlab);
    slab_ = allocate_pages(size);
    size_ = size;
    used_ = touched_ = 0;
  }
  used_ += bytes;
  touch_used_pages();
  return {slab_, reinterpret_cast<float*>(slab_.get() + used_ - bytes)};
}

// A huge page usually takes a fifth of a millisecond. Where the system must compact memory for it, or a
// virtual machine get it back from its host, it takes many times as long as small pages would.
void Slabs::touch_used_pages() {
  constexpr std::chrono::milliseconds kSlow{2};
  constexpr int kMostSlowPages = 3;
  for (; touched_ < used_; touched_ += kHugePage) {
    std::byte* page = slab_.get() + touched_;
    if (slow_pages_ == kMostSlowPages) {
      madvise(page, size_ - touched_, MADV_NOHUGEPAGE);
      touched_ = size_;
      return;
    }
    const auto start = std::chrono::steady_clock::now();
    *static_cast<volatile std::byte*>(page) = {};
    if (std::chrono::steady_clock::now() - start > kSlow) ++slow_pages_;
  }
}

}  // namespace darter::cpu
