#include "cuda/pools.h"

#include <algorithm>

#include "base/format.h"
#include "cuda/error.h"

namespace darter::cuda {
namespace {

// About three batches of 1080p frames.
constexpr size_t kMostIdlePinnedBytes = size_t{320} << 20;

}  // namespace

Pools::Pools(Gpu gpu) : gpu_(std::move(gpu)) {
  int supported = 0;
  check(cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, gpu_.ordinal()), "query the GPU");
  if (supported == 0) return;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, gpu_.ordinal()};
  check(cudaMemPoolCreate(&pool_, &properties), "create a memory pool");
}

Pools::~Pools() {
  cudaStreamSynchronize(freeing_.get());
  for (const auto& [bytes, address] : idle_pinned_) cudaFreeHost(address);
  if (pool_ != nullptr) cudaMemPoolDestroy(pool_);
}

void Pools::watch(std::shared_ptr<Lanes> lanes) {
  const std::lock_guard lock(mutex_);
  lanes_.push_back(std::move(lanes));
}

plan::Buffer Pools::allocate(size_t bytes, plan::Residence residence) {
  const Gpu::Current current(gpu_);
  bytes = std::max<size_t>(bytes, 1);
  if (residence == plan::Residence::pinned) return allocate_pinned(bytes);
  return residence == plan::Residence::device && pool_ != nullptr ? allocate_ordered(bytes)
                                                                  : allocate_plain(bytes);
}

void Pools::trim() {
  const Gpu::Current current(gpu_);
  cudaStreamSynchronize(freeing_.get());
  if (pool_ != nullptr) cudaMemPoolTrimTo(pool_, 0);
}

size_t Pools::free_bytes() {
  const Gpu::Current current(gpu_);
  trim();
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "query the free memory");
  return free;
}

void Pools::allocate_with(size_t bytes, const std::function<cudaError_t()>& attempt) {
  cudaError_t status = attempt();
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    const size_t free = free_bytes();
    status = attempt();
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      throw OutOfMemory(bytes, free);
    }
  }
  check(status, "allocate device memory");
}

plan::Buffer Pools::allocate_ordered(size_t bytes) {
  // A pool maps all the memory that there is before it gives up, which starves other programs for seconds.
  constexpr size_t kWorthAsking = size_t{1} << 30;
  if (bytes > kWorthAsking && bytes > free_bytes()) throw OutOfMemory(bytes, free_bytes());
  void* address = nullptr;
  allocate_with(bytes, [&] { return cudaMallocFromPoolAsync(&address, bytes, pool_, allocating_.get()); });
  plan::Buffer buffer(static_cast<std::byte*>(address), [self = shared_from_this()](std::byte* data) {
    const Gpu::Current current(self->gpu_);
    self->follow_lanes();
    cudaFreeAsync(data, self->freeing_.get());
  });
  // After this, any stream may use it.
  check(cudaStreamSynchronize(allocating_.get()), "allocate device memory");
  return buffer;
}

plan::Buffer Pools::allocate_plain(size_t bytes) {
  void* address = nullptr;
  allocate_with(bytes, [&] { return cudaMalloc(&address, bytes); });
  return {static_cast<std::byte*>(address), [gpu = gpu_](std::byte* data) {
            const Gpu::Current current(gpu);
            cudaFree(data);
          }};
}

plan::Buffer Pools::allocate_pinned(size_t bytes) {
  void* address = take_idle_pinned(bytes);
  if (address != nullptr) {
    // A copy that its last owner queued may still be using it.
    cudaStreamSynchronize(freeing_.get());
  } else {
    check(cudaMallocHost(&address, bytes), text("allocate {} bytes of pinned host memory", bytes).c_str());
  }
  return {static_cast<std::byte*>(address),
          [self = shared_from_this(), bytes](std::byte* data) { self->release_pinned(data, bytes); }};
}

void* Pools::take_idle_pinned(size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto idle = idle_pinned_.extract(bytes);
  if (!idle) return nullptr;
  idle_pinned_bytes_ -= bytes;
  return idle.mapped();
}

void Pools::release_pinned(void* address, size_t bytes) {
  const Gpu::Current current(gpu_);
  follow_lanes();
  std::unique_lock lock(mutex_);
  if (idle_pinned_bytes_ + bytes <= kMostIdlePinnedBytes) {
    idle_pinned_.emplace(bytes, address);
    idle_pinned_bytes_ += bytes;
    return;
  }
  lock.unlock();
  cudaFreeHost(address);
}

void Pools::follow_lanes() {
  const std::lock_guard lock(mutex_);
  for (const std::shared_ptr<Lanes>& lanes : lanes_) {
    for (const Stream& stream : lanes->streams()) {
      cudaEventRecord(mark_.get(), stream.get());
      cudaStreamWaitEvent(freeing_.get(), mark_.get());
    }
  }
}

}  // namespace darter::cuda
