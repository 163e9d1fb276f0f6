// A thread looks at one vector. The counts lie in the host's memory, and are touched only by a warp that has
// found something.
#include "cuda/common/element.cuh"
#include "cuda/non_finite.h"

namespace darter::cuda {
namespace {

__global__ void __launch_bounds__(kThreads)
    count_non_finite(Tensor tensor, int elements, plan::NonFinite* counts) {
  wait_for_inputs();
  const int first = thread_index() * kVector;
  float values[kVector] = {};
  if (first + kVector <= elements) {
    load_floats<kVector>(tensor, first, values);
  } else {
#pragma unroll
    for (int i = 0; i < kVector; ++i) values[i] = first + i < elements ? load_float(tensor, first + i) : 0;
  }
  unsigned infinities = 0, nans = 0;
#pragma unroll
  for (const float value : values) {
    infinities += isinf(value) ? 1 : 0;
    nans += isnan(value) ? 1 : 0;
  }
  if (!__any_sync(kAllLanes, infinities + nans > 0)) return;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    infinities += __shfl_xor_sync(kAllLanes, infinities, distance);
    nans += __shfl_xor_sync(kAllLanes, nans, distance);
  }
  if (threadIdx.x % kWarp != 0) return;
  if (infinities > 0) atomicAdd(&counts->infinities, infinities);
  if (nans > 0) atomicAdd(&counts->nans, nans);
}

}  // namespace

void launch_count_non_finite(const void* data, DType dtype, int64_t elements, plan::NonFinite* counts,
                             cudaStream_t stream) {
  if (elements == 0 || !fits_f32(dtype)) return;
  launch(count_non_finite, {blocks_for(ceil_div(elements, kVector)), kThreads}, stream,
         {const_cast<void*>(data), dtype}, static_cast<int>(elements), counts);
}

}  // namespace darter::cuda
