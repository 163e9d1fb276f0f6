#include "base/pages.h"

#include <sys/mman.h>

#include "base/format.h"

namespace darter {

std::shared_ptr<std::byte> allocate_pages(size_t bytes) {
  // With room to start on a huge page's boundary. What is never touched costs nothing.
  const size_t mapped = bytes + kHugePage;
  void* base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) fail("cannot allocate {} MiB of memory; use a smaller input or batch", bytes >> 20);
  void* start = base;
  size_t room = mapped;
  std::align(kHugePage, bytes, start, room);
  madvise(start, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(start), [base, mapped](std::byte*) { munmap(base, mapped); }};
}

}  // namespace darter
