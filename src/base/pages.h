// Memory straight from the system, in huge pages where it grants them. They take far fewer faults to fill,
// and streaming through them misses no translation.
#pragma once

#include <cstddef>
#include <memory>

namespace darter {

constexpr size_t kHugePage = 2 << 20;

// Zeroed. Fails when the system refuses.
std::shared_ptr<std::byte> allocate_pages(size_t bytes);

}  // namespace darter
