#include "cuda/graph_cache.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <thread>

#include "cuda/error.h"

namespace darter::cuda {
namespace {

constexpr size_t kCapacity = 16;

using Captured = Owned<cudaGraph_t, cudaGraphDestroy>;

// Empty if another thread waited for the whole context meanwhile, which voids every capture that is under
// way. NVDEC's library may do so as cameras come and go.
Captured try_capture(cudaStream_t stream, const std::function<void()>& enqueue) {
  // Relaxed, because decoding threads allocate and copy meanwhile.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "start capturing a graph");
  std::exception_ptr failure;
  try {
    enqueue();
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t graph = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream, &graph);
  Captured captured(graph);
  if (status == cudaErrorStreamCaptureInvalidated) {
    cudaGetLastError();
    return nullptr;
  }
  if (failure) std::rethrow_exception(failure);
  check(status, "capture a graph");
  return captured;
}

Captured capture(cudaStream_t stream, const std::function<void()>& enqueue) {
  constexpr int kAttempts = 200;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (Captured graph = try_capture(stream, enqueue)) return graph;
    std::this_thread::sleep_for(std::chrono::milliseconds(attempt / 2));
  }
  check(cudaErrorStreamCaptureInvalidated, "capture a graph");
  return nullptr;
}

Executable instantiate(const Captured& graph) {
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph.get()), "instantiate a graph");
  return Executable(executable);
}

// Much quicker than instantiating, and launches that are already queued keep their old addresses.
bool update(const Executable& executable, const Captured& graph) {
  cudaGraphExecUpdateResultInfo outcome{};
  if (cudaGraphExecUpdate(executable.get(), graph.get(), &outcome) == cudaSuccess) return true;
  cudaGetLastError();
  return false;
}

}  // namespace

Executable make_executable(cudaStream_t stream, const std::function<void()>& enqueue) {
  return instantiate(capture(stream, enqueue));
}

cudaGraphExec_t GraphCache::get(const std::vector<const void*>& addresses, cudaStream_t stream,
                                const std::function<void()>& enqueue) {
  const auto found = std::find_if(entries_.begin(), entries_.end(),
                                  [&](const Entry& entry) { return entry.addresses == addresses; });
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    return found->executable.get();
  }
  const Captured graph = capture(stream, enqueue);
  Executable executable;
  if (entries_.size() == kCapacity) {
    executable = std::move(entries_.back().executable);
    entries_.pop_back();
  }
  if (!executable || !update(executable, graph)) executable = instantiate(graph);
  entries_.push_front({addresses, std::move(executable)});
  return entries_.front().executable.get();
}

}  // namespace darter::cuda
