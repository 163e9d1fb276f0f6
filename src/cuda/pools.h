// The memory that the models on a GPU share. cudaFree and cudaFreeHost wait for the whole device, and hold up
// other threads' launches meanwhile. So device memory is freed in stream order, behind the work that the
// lanes hold at that moment, and pinned memory is kept for the next model.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "cuda/lanes.h"

namespace darter::cuda {

// Made with make_on(). Its buffers keep it alive. Any thread may call it.
class Pools : public std::enable_shared_from_this<Pools> {
 public:
  explicit Pools(Gpu gpu);
  Pools(const Pools&) = delete;
  Pools& operator=(const Pools&) = delete;
  ~Pools();

  // From now on, buffers are freed behind these lanes' work too.
  void watch(std::shared_ptr<Lanes> lanes);
  // Fails with OutOfMemory where the device has no room.
  plan::Buffer allocate(size_t bytes, plan::Residence residence);
  // Waits for the frees so far, and gives unused device memory back to the driver.
  void trim();
  size_t free_bytes();

 private:
  plan::Buffer allocate_ordered(size_t bytes);
  plan::Buffer allocate_plain(size_t bytes);
  plan::Buffer allocate_pinned(size_t bytes);
  void* take_idle_pinned(size_t bytes);
  void release_pinned(void* address, size_t bytes);
  // Calls `attempt` again after trim() if it finds no room.
  void allocate_with(size_t bytes, const std::function<cudaError_t()>& attempt);
  void follow_lanes();

  const Gpu gpu_;
  cudaMemPool_t pool_ = nullptr;  // Some virtual GPUs have none.
  // Allocating has a stream of its own, since it must not wait for the lanes.
  const Stream allocating_ = make_stream(), freeing_ = make_stream();

  std::mutex mutex_;
  const Mark mark_ = make_mark();
  std::vector<std::shared_ptr<Lanes>> lanes_;
  std::multimap<size_t, void*> idle_pinned_;  // By size.
  size_t idle_pinned_bytes_ = 0;
};

}  // namespace darter::cuda
