// The patch kernel in 16 bits. See walk.cuh. A lane stores 16 bytes at a time.
#include "cuda/hopper/epilogue.cuh"
#include "cuda/hopper/patch/walk.cuh"

namespace darter::cuda {
namespace {

// A thread's sums as runs of neighbouring channels: for each of its two pixels, kColumns / 32 runs of eight,
// or one of four.
template <int kColumns>
struct Runs {
  static constexpr int kPairs = kColumns == 16 ? 2 : 4;
  static constexpr int kCount = kColumns / 4 / kPairs;
  struct alignas(4 * kPairs) Run {
    uint32_t pairs[kPairs];
  };

  // Runs alternate between the two pixels.
  static constexpr __device__ int pair_index(int run, int pair) {
    return (run / 2 * kPairs + pair) * 2 + run % 2;
  }
  static DARTER_DEVICE int filter(int run) { return (run / 2 * 4 + ptx::lane_index() % 4) * 2 * kPairs; }
};

template <DType kType, int kColumns>
class Work {
 public:
  using Sum = float;
  using Sums = float[kColumns / 2];
  using Pairs = uint32_t[kColumns / 4];

  DARTER_DEVICE Work(const Epilogue& epilogue, int first_filter)
      : epilogue_(epilogue), first_filter_(first_filter) {
    start_from_bias(bias_, epilogue.bias + first_filter);
  }

  DARTER_DEVICE void start(const PatchPixels& pixels, Sums& sums, Pairs& pairs) const {
    if (epilogue_.has_residual()) {
#pragma unroll
      for (int run = 0; run < Own::kCount; ++run) {
        const Run* from = place(epilogue_.residual, epilogue_.residual_pitch, pixels, run);
        const Run residual = pixels.has(run % 2, filter(run)) ? *from : Run{};
#pragma unroll
        for (int i = 0; i < Own::kPairs; ++i) pairs[Own::pair_index(run, i)] = residual.pairs[i];
      }
    }
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) sums[i] = bias_[i];
  }

  DARTER_DEVICE static void multiply(Sums& sums, uint64_t a, uint64_t b) {
    wgmma::multiply<kType>(sums, a, b);
  }

  DARTER_DEVICE void finish(const PatchPixels& pixels, Sums& sums, Pairs& pairs) const {
    with_kind(epilogue_, [&]<Epilogue::Kind kKind>() { finish_pairs<kType, kKind>(epilogue_, sums, pairs); });
#pragma unroll
    for (int run = 0; run < Own::kCount; ++run) {
      Run result;
#pragma unroll
      for (int i = 0; i < Own::kPairs; ++i) result.pairs[i] = pairs[Own::pair_index(run, i)];
      if (pixels.has(run % 2, filter(run))) *place(epilogue_.y, epilogue_.y_pitch, pixels, run) = result;
    }
  }

 private:
  using Own = Runs<kColumns>;
  using Run = typename Own::Run;

  DARTER_DEVICE int filter(int run) const { return first_filter_ + Own::filter(run); }
  DARTER_DEVICE Run* place(const Tensor& tensor, int pitch, const PatchPixels& pixels, int run) const {
    return reinterpret_cast<Run*>(bytes_of(tensor) +
                                  2 * (int64_t{pixels.index(run % 2)} * pitch + filter(run)));
  }

  const Epilogue& epilogue_;
  const int first_filter_;
  Sums bias_;
};

template <DType kType, int kVariant>
__global__ void __launch_bounds__(128 * kPatchVariants[kVariant].consumers, kPatchVariants[kVariant].blocks)
    patch(const __grid_constant__ PatchArguments arguments) {
  constexpr int kColumns = kPatchVariants[kVariant].columns;
  walk_patches<Work<kType, kColumns>, kColumns, 1>(arguments, arguments.epilogue);
}

}  // namespace

void launch_patch(int variant, DType dtype, PatchArguments& arguments, int blocks, cudaStream_t stream) {
  const LaunchShape shape = complete(arguments, kPatchVariants[variant].columns, blocks);
  dispatch_variant<std::size(kPatchVariants)>(variant, dtype, [&]<DType kType, int kVariant>() {
    launch(patch<kType, kVariant>, shape, stream, arguments);
  });
}

}  // namespace darter::cuda
