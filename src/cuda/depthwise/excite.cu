// A block takes a slab of one image's channels and a range of its pixels. It works out the hidden vector and
// then the slab's gates, each as [groups][outputs] partial sums in shared memory between two barriers.
// Repeating that in every block costs less than another launch would.
#include "cuda/common/activation.cuh"
#include "cuda/common/indexing.cuh"
#include "cuda/depthwise/excite.h"

namespace darter::cuda {
namespace {

constexpr int kInFlight = 4;

struct Slabs {
  int width, hidden_width;  // Powers of two.
  Divisor count, pixel_parts;
  int part_pixels;
};

// A thread's share of one layer: every `step`-th term of one output. Its loads come in batches, because at
// this size the time is that of the trips to memory.
class Layer {
 public:
  // The values are [terms][pitch], and `width` is a power of two.
  __device__ __forceinline__ Layer(const float* values, int pitch, int terms, int outputs, int width,
                                   const float* bias)
      : width_(width), pitch_(pitch) {
    const int shift = __ffs(width) - 1;
    step_ = kThreads >> shift;
    term_ = static_cast<int>(threadIdx.x >> shift);
    const int output = threadIdx.x & (width - 1);
    values_ = values + output;
    terms_ = output < outputs ? terms : 0;
    bias_ = output < outputs ? bias[output] : 0;
  }

  __device__ __forceinline__ void fetch() {
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      batch_[i] = term_ + i * step_ < terms_ ? values_[(term_ + i * step_) * pitch_] : 0;
  }

  // results = activation(sum of factor(term) * value + bias). The first batch must have been fetched.
  template <class Factor>
  __device__ __forceinline__ void finish(Factor factor, const ir::Activation& activation, float* results) {
    __shared__ float partial[kThreads];
    float sum[] = {0};
#pragma unroll 1
    while (term_ < terms_) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) sum[0] += batch_[i] * factor(min(term_ + i * step_, terms_ - 1));
      term_ += kBatch * step_;
      if (term_ < terms_) fetch();
    }
    for (int distance = width_; distance < kWarp; distance *= 2)
      sum[0] += __shfl_xor_sync(kAllLanes, sum[0], distance);
    partial[threadIdx.x] = sum[0];
    __syncthreads();
    if (threadIdx.x < width_) {
      const int spacing = max(width_, kWarp);
#pragma unroll
      for (int other = 1; other < kThreads / kWarp; ++other) {
        if (other * spacing < kThreads) sum[0] += partial[threadIdx.x + other * spacing];
      }
      sum[0] += bias_;
      activate(activation, sum);
      results[threadIdx.x] = sum[0];
    }
    __syncthreads();
  }

 private:
  static constexpr int kBatch = 12;
  const float* values_;
  int width_, pitch_, step_, term_, terms_;
  float bias_, batch_[kBatch];
};

__global__ void __launch_bounds__(kThreads)
    excite_kernel(const __grid_constant__ ExciteArguments args, const __grid_constant__ Slabs slabs) {
  __shared__ float hidden[kMostHidden];
  __shared__ __align__(16) float gates[kThreads];
  int image = block_index(args.backwards);
  const int first = slabs.count.peel(image) * slabs.width;
  const int part = slabs.pixel_parts.peel(image);
  const int channels = min(slabs.width, args.channels - first);
  release_dependents();
  Layer squeeze(args.terms + image * args.term_count * args.hidden, args.hidden, args.term_count, args.hidden,
                slabs.hidden_width, args.squeeze_bias);
  Layer excite(args.weights + first, args.channels, args.hidden, channels, slabs.width, args.bias + first);
  excite.fetch();
  const float share = 1 / static_cast<float>(args.pixels);

  const int vectors = slabs.width / kVector;
  const int channel = threadIdx.x % vectors * kVector;
  const int step = kThreads / vectors;
  const int end =
      args.gates.data == nullptr && channel < channels ? min((part + 1) * slabs.part_pixels, args.pixels) : 0;
  int pixel = part * slabs.part_pixels + threadIdx.x / vectors;
  const auto vector_at = [&](const Tensor& tensor, int pitch, int i) -> uint4& {
    return reinterpret_cast<uint4&>(
        element<uint16_t>(tensor, (image * args.pixels + pixel + i * step) * pitch + first + channel));
  };
  uint4 fetched[kInFlight], residuals[kInFlight] = {};
  const auto fetch = [&] {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (pixel + i * step >= end) continue;
      fetched[i] = vector_at(args.x, args.x_pitch, i);
      if (args.residual.data != nullptr) residuals[i] = vector_at(args.residual, args.residual_pitch, i);
    }
  };
  wait_for_inputs();
  squeeze.fetch();
  fetch();
  squeeze.finish([&](int) { return share; }, args.squeeze_activation, hidden);
  excite.finish([&](int unit) { return hidden[unit]; }, args.activation, gates);
  if (args.gates.data != nullptr && threadIdx.x < channels) {
    store_float(args.gates, image * args.channels + first + threadIdx.x, gates[threadIdx.x]);
  }

  for (; pixel < end; pixel += kInFlight * step, fetch()) {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (pixel + i * step >= end) continue;
      const bool half = args.y.dtype == DType::f16;
      float values[kVector];
      half ? unpack_vector<DType::f16>(fetched[i], values) : unpack_vector<DType::bf16>(fetched[i], values);
#pragma unroll
      for (int c = 0; c < kVector; ++c) values[c] *= gates[channel + c];
      if (args.residual.data != nullptr || args.low > -kInfinity || args.high < kInfinity) {
        float terms[kVector];
        half ? unpack_vector<DType::f16>(residuals[i], terms)
             : unpack_vector<DType::bf16>(residuals[i], terms);
#pragma unroll
        for (int c = 0; c < kVector; ++c)
          values[c] = smaller(larger(values[c] + terms[c], args.low), args.high);
      }
      vector_at(args.y, args.y_pitch, i) =
          half ? pack_vector<DType::f16>(values) : pack_vector<DType::bf16>(values);
    }
  }
}

}  // namespace

void launch_excite(const ExciteArguments& args, cudaStream_t stream) {
  constexpr int kLineOfChannels = 64, kEnoughBlocks = 1024;
  const bool scales = args.gates.data == nullptr;
  const int width = power_of_two_for(args.channels, scales ? kLineOfChannels : kThreads);
  const int count = ceil_div(args.channels, width);
  const int turn = kInFlight * kThreads * kVector / width;
  const int part_pixels =
      scales ? round_up(ceil_div(args.pixels, ceil_div(kEnoughBlocks, args.images * count)), turn)
             : args.pixels;
  const int parts = ceil_div(args.pixels, part_pixels);
  launch(excite_kernel, {static_cast<unsigned>(args.images * parts * count), kThreads}, stream, args,
         {width, power_of_two_for(args.hidden, kMostHidden), count, parts, part_pixels});
}

}  // namespace darter::cuda
