#include "runtime/driver/memory.h"

#include <algorithm>
#include <numeric>

#include "base/pages.h"

namespace darter::runtime {
namespace {

constexpr size_t kLargestShared = 512 << 10;
constexpr int kMostIdleRuns = 16;

size_t padded_bytes(const ir::Type& type) {
  return round_up(std::max<size_t>(element_count(type.shape) * size_of(type.dtype), 1),
                  plan::kBufferAlignment);
}

}  // namespace

Array transposed(const Array& array, const std::vector<int>& perm) {
  if (perm.empty()) return array;
  Shape shape;
  Strides strides;
  for (const int axis : perm) {
    shape.push_back(array.shape()[axis]);
    strides.push_back(array.strides()[axis]);
  }
  return array.view(shape, strides);
}

std::optional<std::vector<int>> storage_order(const Array& array) {
  if (array.size() == 0 || is_dense(array.shape(), array.strides())) return std::vector<int>();
  std::vector<int> order(array.shape().size());
  std::iota(order.begin(), order.end(), 0);
  // The first axis stays first where it can, since rows are added along it.
  std::stable_sort(order.begin() + (array.shape()[0] == 1 ? 1 : 0), order.end(),
                   [&](int a, int b) { return array.strides()[a] > array.strides()[b]; });
  const Array stored = transposed(array, order);
  return is_dense(stored.shape(), stored.strides()) ? std::optional(order) : std::nullopt;
}

std::vector<Value> Memory::allocate(std::span<const ir::Type> types) {
  const bool is_remote = !device_.capabilities().host_memory;
  size_t shared_bytes = 0, offset = 0;
  for (const ir::Type& type : types)
    shared_bytes += padded_bytes(type) <= kLargestShared ? padded_bytes(type) : 0;
  const plan::Buffer shared = shared_bytes > 0 ? take(shared_bytes, plan::Residence::device) : nullptr;
  const auto shared_remote = is_remote ? std::make_shared<Remote>(shared.get(), shared_bytes) : nullptr;

  std::vector<Value> values;
  for (const ir::Type& type : types) {
    const size_t bytes = padded_bytes(type);
    if (bytes <= kLargestShared) {
      values.push_back({Array::borrow(type.dtype, type.shape, shared.get() + offset, shared), shared_remote});
      offset += bytes;
    } else {
      const plan::Buffer own = take(bytes, plan::Residence::device);
      values.push_back(borrow(Array::borrow(type.dtype, type.shape, own.get(), own), true));
    }
  }
  return values;
}

Value Memory::borrow(const Array& array, bool on_device) const {
  if (!on_device || device_.capabilities().host_memory) return {array};
  return {array, std::make_shared<Remote>(array.data(), array.bytes())};
}

void Memory::copy(void* to, const void* from, size_t bytes) const {
  if (bytes > 0) lanes_.copy(to, from, bytes, plan::Lane::compute);
}

bool Memory::is_on_device(const Value& value) const {
  return value.remote || device_.capabilities().host_memory;
}

Array Memory::on_host(const Value& value) {
  const Array& array = value.array;
  if (!value.remote) return array;
  if (array.size() == 0) return {array.dtype(), array.shape()};
  Remote& remote = *value.remote;
  const std::lock_guard lock(remote.mutex);
  if (!remote.copy) {
    const plan::Buffer buffer = take(remote.bytes, plan::Residence::pinned);
    copy(buffer.get(), remote.base, remote.bytes);
    lanes_.wait(plan::Lane::compute);
    remote.copy = Array::borrow(DType::u8, {static_cast<int64_t>(remote.bytes)}, buffer.get(), buffer);
  }
  const std::byte* first = remote.copy.data() + (array.data() - remote.base);
  return Array::borrow(array.dtype(), {}, first, std::make_shared<Array>(remote.copy))
      .view(array.shape(), array.strides());
}

Array Memory::for_result(const ir::Type& type) {
  constexpr size_t kLargestKept = 256 << 20;
  const size_t bytes = padded_bytes(type);
  if (bytes < kHugePage) return {type.dtype, type.shape};
  // Fresh pages cost more than filling them does, so a block is used again once its holder has let it go.
  const bool is_kept = bytes <= kLargestKept && (pins_results_ || device_.capabilities().host_memory);
  const plan::Buffer buffer = is_kept ? take(bytes, plan::Residence::pinned) : allocate_pages(bytes);
  return Array::borrow(type.dtype, type.shape, buffer.get(), buffer);
}

void Memory::end_run() {
  for (Block& block : blocks_) ++block.idle_runs;
  std::erase_if(blocks_, [](const Block& block) { return block.idle_runs > kMostIdleRuns; });
}

plan::Buffer Memory::take(size_t bytes, plan::Residence residence) {
  // Room for a somewhat larger tensor saves an allocation for every new count.
  const size_t roomy = round_up<size_t>(bytes + bytes / 4, 4096);
  const std::lock_guard lock(mutex_);
  Block* best = nullptr;
  for (Block& block : blocks_) {
    const bool suits = block.residence == residence && block.bytes >= bytes && block.bytes <= 2 * roomy;
    if (suits && block.buffer.use_count() == 1 && (best == nullptr || block.bytes < best->bytes))
      best = &block;
  }
  if (best == nullptr)
    best = &blocks_.emplace_back(Block{device_.allocate(roomy, residence), roomy, residence});
  best->idle_runs = 0;
  return best->buffer;
}

}  // namespace darter::runtime
