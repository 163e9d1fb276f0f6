// The patch kernel in 8 bits. See patch/walk.cuh. It also takes pointwise layers that are too narrow for the
// GEMM's tiles. The products keep shared memory busy, so a lane holds its filters' constants in registers.
#include "cuda/hopper/integer/epilogue.cuh"
#include "cuda/hopper/integer/patch.h"
#include "cuda/hopper/integer/products.cuh"
#include "cuda/hopper/patch/walk.cuh"

namespace darter::cuda {
namespace {

template <int kBytes>
struct alignas(kBytes) Words {
  uint32_t bits[kBytes / 4];
};

// A lane's sums make vectors of eight: neighbouring filters of one of its pixels, or in the last 16 columns
// four filters of both.
template <int kColumns>
class Work {
 public:
  using Sum = int;
  using Sums = int[kColumns / 2];
  using Residual = uint32_t[kColumns / 4];  // Four words for each vector, of which u8 uses two.

  DARTER_DEVICE Work(const IntegerPatchArguments& arguments, int first_filter)
      : arguments_(arguments), epilogue_(arguments.patch.epilogue), first_filter_(first_filter) {
    const float share = takes_halves(epilogue_.activation) ? 0.5F : 1;
    const int* starts = starts_of(arguments.term.rows.before, arguments.term.columns.before);
#pragma unroll
    for (int i = 0; i < kFilters; ++i) {
      const int filter = min(first_filter + filter_of(i), arguments.patch.filters - 1);
      scales_[i] = __ldg(epilogue_.scale + filter) * share;
      biases_[i] = __ldg(epilogue_.bias + filter) * share;
      starts_[i] = arguments.term.starts != nullptr ? __ldg(starts + filter_of(i)) : 0;
    }
  }

  DARTER_DEVICE void start(const PatchPixels& pixels, Sums& sums, Residual& residual) const {
    if (epilogue_.has_residual()) {
      const Rows rows =
          rows_of(pixels, epilogue_.residual, epilogue_.residual_pitch, arguments_.upsample_shift);
      epilogue_.residual.dtype == DType::u8 ? fetch<1>(rows, residual) : fetch<2>(rows, residual);
    }
    const IntegerTerm& term = arguments_.term;
    const bool is_plain = (pixels.y >= term.rows.before) & (pixels.y + 1 < term.rows.after) &
                          (pixels.x >= term.columns.before) & (pixels.x < term.columns.after);
    if (__all_sync(kAllLanes, is_plain | (term.starts == nullptr))) {
#pragma unroll
      for (int i = 0; i < 2 * kFilters; ++i) sums[sum_of(i % 2, i / 2)] = starts_[i / 2];
      wgmma::pin(sums);
    } else {
      start_at_border(pixels, sums);
    }
  }

  DARTER_DEVICE static void multiply(Sums& sums, uint64_t a, uint64_t b) { multiply_bytes(sums, a, b); }

  DARTER_DEVICE void finish(const PatchPixels& pixels, const Sums& sums, const Residual& residual) const {
    const Rows rows = rows_of(pixels, epilogue_.y, epilogue_.y_pitch, 0);
    with_recipe(
        arguments_.term.form, epilogue_, [&](const IntegerRecipe& recipe) __attribute__((always_inline)) {
#pragma unroll
          for (int vector = 0; vector < kVectors; ++vector)
            finish_vector(recipe, rows, vector, sums, &residual[4 * vector]);
        });
  }

 private:
  static constexpr int kFilters = kColumns / 4, kVectors = kColumns / 16;  // Of a lane.

  DARTER_DEVICE static constexpr bool is_split(int vector) { return vector >= kColumns / 32 * 2; }
  // Of a vector's i-th value: its pixel, and which of the lane's filters it has.
  DARTER_DEVICE static constexpr int row_of(int vector, int i) {
    return is_split(vector) ? i / 4 : vector % 2;
  }
  DARTER_DEVICE static constexpr int own_of(int vector, int i) {
    return vector / 2 * 8 + (is_split(vector) ? i % 4 : i);
  }
  DARTER_DEVICE static constexpr int sum_of(int row, int own) { return own / 2 * 4 + row * 2 + own % 2; }

  // Within the block's.
  DARTER_DEVICE static int filter_of(int own) {
    return own / 8 * 32 + ptx::lane_index() % 4 * (is_split(own / 8 * 2) ? 4 : 8) + own % 8;
  }

  DARTER_DEVICE const int* starts_of(int row_kind, int column_kind) const {
    const int kind = row_kind * arguments_.term.column_kinds + column_kind;
    return arguments_.term.starts + (kind * arguments_.starts_pitch + first_filter_);
  }

  DARTER_DEVICE void start_at_border(const PatchPixels& pixels, Sums& sums) const {
    const IntegerTerm& term = arguments_.term;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int* starts = starts_of(term.rows.kind_of(min(pixels.y + row, arguments_.patch.height - 1)),
                                    term.columns.kind_of(min(pixels.x, arguments_.patch.width - 1)));
#pragma unroll
      for (int own = 0; own < kFilters; own += 2) {
        const int2 pair =
            __ldg(reinterpret_cast<const int2*>(moved(starts, filter_of(own & ~7), 4) + own % 8));
        sums[sum_of(row, own)] = pair.x;
        sums[sum_of(row, own + 1)] = pair.y;
      }
    }
  }

  // Where the block's filters start in each of the lane's pixels, and how many there are from there on.
  struct Rows {
    std::byte* first[2];
    int filters[2];
  };

  DARTER_DEVICE Rows rows_of(const PatchPixels& pixels, const Tensor& tensor, int pitch, int shift) const {
    Rows rows;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int pixel = upsampled_source(pixels.index(row), arguments_.width, shift);
      rows.first[row] =
          moved(bytes_of(tensor), pixel * pitch + first_filter_, tensor.dtype == DType::u8 ? 1 : 2);
      rows.filters[row] = pixels.has(row, 0) ? arguments_.patch.filters - first_filter_ : 0;
    }
    return rows;
  }

  // Calls visit(words in memory, the first of the vector's words) for its runs that lie in the result.
  template <int kSize, class Visit>
  DARTER_DEVICE static void each_run(const Rows& rows, int vector, Visit visit) {
    const int filter = filter_of(own_of(vector, 0));
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      std::byte* const place = rows.first[row] + filter * kSize;
      if (filter >= rows.filters[row]) continue;
      if (is_split(vector)) {
        visit(*reinterpret_cast<Words<4 * kSize>*>(place), row * kSize);
      } else if (row == vector % 2) {
        visit(*reinterpret_cast<Words<8 * kSize>*>(place), 0);
      }
    }
  }

  template <int kSize>
  DARTER_DEVICE static void fetch(const Rows& rows, Residual& residual) {
#pragma unroll
    for (uint32_t& word : residual) word = 0;
#pragma unroll
    for (int vector = 0; vector < kVectors; ++vector) {
      each_run<kSize>(rows, vector, [&](auto words, int first) {
#pragma unroll
        for (int i = 0; i < sizeof words / 4; ++i) residual[4 * vector + first + i] = words.bits[i];
      });
    }
  }

  template <int kSize>
  DARTER_DEVICE static void store(const Rows& rows, int vector, const uint4& packed) {
    const uint32_t bits[] = {packed.x, packed.y, packed.z, packed.w};
    each_run<kSize>(rows, vector, [&]<class Run>(Run& to, int first) {
      Run words;
#pragma unroll
      for (int i = 0; i < sizeof words / 4; ++i) words.bits[i] = bits[first + i];
      to = words;
    });
  }

  DARTER_DEVICE void finish_vector(const IntegerRecipe& recipe, const Rows& rows, int vector,
                                   const Sums& sums, const uint32_t* residual) const {
    float values[kVector];
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      const int own = own_of(vector, i);
      values[i] = fmaf(static_cast<float>(sums[sum_of(row_of(vector, i), own)]), scales_[own], biases_[own]);
    }
    recipe.apply(epilogue_, values, [&](float* terms) {
      if (recipe.residual == DType::u8) return recipe.unpack(epilogue_, {residual[0], residual[1]}, terms);
      const Fetched<kVector> run{{residual[0], residual[1], residual[2], residual[3]}};
      run.unpack(recipe.residual == DType::f16 ? DType::f16 : DType::bf16, terms);
    });
    if (recipe.y == DType::u8) {
      const uint2 steps = recipe.round(epilogue_, values);
      store<1>(rows, vector, {steps.x, steps.y});
    } else {
      store<2>(rows, vector,
               recipe.y == DType::f16 ? pack_vector<DType::f16>(values) : pack_vector<DType::bf16>(values));
    }
  }

  const IntegerPatchArguments& arguments_;
  const Epilogue& epilogue_;
  const int first_filter_;
  float scales_[kFilters], biases_[kFilters];
  int starts_[kFilters];  // Of a window that lies inside the image.
};

template <int kVariant>
__global__ void __launch_bounds__(128 * kIntegerPatchVariants[kVariant].consumers,
                                  kIntegerPatchVariants[kVariant].blocks)
    integer_patch(const __grid_constant__ IntegerPatchArguments arguments) {
  constexpr int kColumns = kIntegerPatchVariants[kVariant].columns;
  walk_patches<Work<kColumns>, kColumns, kIntegerPatchVariants[kVariant].products>(arguments.patch,
                                                                                   arguments);
}

}  // namespace

void launch_integer_patch(int variant, IntegerPatchArguments& arguments, int blocks, cudaStream_t stream) {
  const LaunchShape shape = complete(arguments.patch, kIntegerPatchVariants[variant].columns, blocks);
  dispatch_variant<std::size(kIntegerPatchVariants)>(
      variant, DType::f16,
      [&]<DType /*kType*/, int kVariant>() { launch(integer_patch<kVariant>, shape, stream, arguments); });
}

}  // namespace darter::cuda
