#pragma once

#include <functional>
#include <list>
#include <vector>

#include "cuda/gpu.h"

namespace darter::cuda {

using Executable = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

// The CUDA graph of what `enqueue` queues on `stream`. None of it runs yet.
Executable make_executable(cudaStream_t stream, const std::function<void()>& enqueue);

// A CUDA graph holds its addresses, so a program needs one for each set of them. A pipeline cycles through a
// few sets, and a caller who brings new tensors each time recycles the stalest graph.
class GraphCache {
 public:
  // `enqueue` is captured only if the addresses are new. It must queue the same kernels every time.
  cudaGraphExec_t get(const std::vector<const void*>& addresses, cudaStream_t stream,
                      const std::function<void()>& enqueue);

 private:
  struct Entry {
    std::vector<const void*> addresses;
    Executable executable;
  };
  std::list<Entry> entries_;  // The most recently used first.
};

}  // namespace darter::cuda
