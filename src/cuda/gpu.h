// A GPU, and owners of the CUDA runtime's handles.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>
#include <type_traits>

#include "cuda/choice/card.h"
#include "plan/device.h"

struct CUctx_st;

namespace darter::cuda {

template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const { kDestroy(handle); }
};

template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Mark = Owned<cudaEvent_t, cudaEventDestroy>;

// Both are for the current GPU. A mark orders streams, and keeps no time.
Stream make_stream();
Mark make_mark();

class Gpu {
 public:
  // Fails with the cause when that GPU cannot be used.
  explicit Gpu(int ordinal);

  int ordinal() const { return ordinal_; }
  const std::string& name() const { return name_; }
  const Card& card() const { return card_; }

  // Makes the GPU the calling thread's current one while it lasts, and then puts back what the caller had.
  // Every entry point starts with one. It goes through the driver, because cudaSetDevice would open a context
  // on the first GPU for a thread that had none.
  class Current {
   public:
    explicit Current(const Gpu& gpu);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    CUctx_st* before_ = nullptr;
  };

 private:
  int ordinal_ = 0;
  std::string name_;
  Card card_;
  CUctx_st* context_ = nullptr;  // The primary one, which the runtime keeps until the process ends.
};

// Like make_shared, but the GPU is current while the object is made and while it is destroyed.
template <class T, class... Arguments>
std::shared_ptr<T> make_on(const Gpu& gpu, Arguments&&... arguments) {
  const Gpu::Current current(gpu);
  return {new T(std::forward<Arguments>(arguments)...), [gpu](T* object) {
            const Gpu::Current during(gpu);
            delete object;
          }};
}

}  // namespace darter::cuda
