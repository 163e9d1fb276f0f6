// Preprocessing on the GPU. In both kernels a thread owns one output pixel, and the grid's third axis is the
// picture. Both filter vertically and then horizontally, so they give the same bits.
//
// Under a small filter, each thread reads its own samples. A block is a rectangle of pixels, whose common
// samples stay in L1, and there are no barriers.
//
// Under a large one, a block is a piece of a row. For each plane, it first filters the source columns under
// its pixels vertically into a line of floats in shared memory, each thread taking one 32-bit word of every
// source row, so that reads are coalesced. Then each thread filters that line horizontally. A line too long
// for shared memory is taken in chunks. The two __syncthreads of a chunk hand the line over and back.
// Neighbouring output rows find their common source rows in L2, so the frame leaves DRAM once.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/error.h"
#include "vision/preprocess/kernels.h"
#include "vision/preprocess/tone.h"

namespace darter::vision {
namespace {

constexpr int kThreads = 256;
constexpr int kChunkSamples = 3072;  // A multiple of four, and of every number of channels.
constexpr int kPicturesPerLaunch = 64;
constexpr int kPatchColumns = 32, kPatchRows = kThreads / kPatchColumns;

// The resamplings travel as the kernel's argument, since a copy would queue behind the uploads of frames.
struct Batch {
  Normalisation normalisation;
  const float* tables;
  void* output;
  DType dtype;
  Resampling resamplings[kPicturesPerLaunch];
};

__host__ __device__ bool has_small_filter(const Resampling& resampling) {
  constexpr int kMostSamples = 200;  // Of the first plane, for one pixel.
  const PlaneTaps& plane = resampling.planes[0];
  return !resampling.wide && int64_t{plane.x.count} * plane.y.count * plane.channels <= kMostSamples;
}

// Integer conversion runs at an eighth of the rate of these two instructions, which put the bytes that
// `selector` names into the mantissa of 2^23.
__device__ float unpack(uint32_t word, uint32_t selector) {
  return __uint_as_float(__byte_perm(word, 0x4b000000, selector)) - 0x1p23F;
}

// Samples begin..end-1 of one output row. `begin` is a multiple of four.
template <class Sample>
__device__ void filter_rows(const PlaneTaps& plane, const uint8_t* first_row, const float* weights,
                            int weight_step, int begin, int end, float* line) {
  constexpr int kPerWord = 4 / sizeof(Sample);
  const bool aligned = (reinterpret_cast<uintptr_t>(plane.data) | plane.pitch) % 4 == 0;
  const int words = aligned ? (end - begin) / kPerWord : 0;
  first_row += begin * sizeof(Sample);

  for (int word = threadIdx.x; word < words; word += kThreads) {
    float sums[kPerWord] = {};
    const uint8_t* source = first_row + 4 * word;
#pragma unroll 4
    for (int tap = 0; tap < plane.y.count; ++tap, source += plane.pitch) {
      const uint32_t samples = __ldg(reinterpret_cast<const uint32_t*>(source));
      const float weight = __ldg(weights + tap * weight_step);
#pragma unroll
      for (int i = 0; i < kPerWord; ++i) {
        sums[i] += weight * unpack(samples, kPerWord == 4 ? 0x7440 + i : 0x7410 + 0x22 * i);
      }
    }
#pragma unroll
    for (int i = 0; i < kPerWord; ++i) line[word * kPerWord + i] = sums[i];
  }
  // From the block's far end, where threads are the likeliest to have had no word.
  for (int x = words * kPerWord + kThreads - 1 - threadIdx.x; x < end - begin; x += kThreads) {
    float sum = 0;
    const uint8_t* source = first_row + x * sizeof(Sample);
#pragma unroll 4
    for (int tap = 0; tap < plane.y.count; ++tap, source += plane.pitch) {
      sum += __ldg(weights + tap * weight_step) * __ldg(reinterpret_cast<const Sample*>(source));
    }
    line[x] = sum;
  }
}

// The plane's channels at (x, y) of the picture's part of the output. The block covers x_low..x_high of it.
__device__ float3 resample_plane(const Resampling& resampling, const PlaneTaps& plane, const float* tables,
                                 int x_low, int x_high, int x, int y, float* line) {
  const float* x_firsts = tables + plane.x.offset;
  const float* y_firsts = tables + plane.y.offset;
  const int channels = plane.channels;
  const int low = static_cast<int>(fminf(x_firsts[x_low], x_firsts[x_high])) & ~3;
  const int high = static_cast<int>(fmaxf(x_firsts[x_low], x_firsts[x_high])) + plane.x.count;
  const int first = static_cast<int>(x_firsts[x]);
  const uint8_t* first_row = plane.data + static_cast<ptrdiff_t>(y_firsts[y]) * plane.pitch;
  const float* y_weights = y_firsts + resampling.height + y;

  float3 sum{};
  for (int begin = low; begin < high; begin += kChunkSamples / channels) {
    const int end = min(begin + kChunkSamples / channels, high);
    if (resampling.wide) {
      filter_rows<uint16_t>(plane, first_row, y_weights, resampling.height, begin * channels, end * channels,
                            line);
    } else {
      filter_rows<uint8_t>(plane, first_row, y_weights, resampling.height, begin * channels, end * channels,
                           line);
    }
    __syncthreads();
#pragma unroll 4
    for (int tap = max(begin - first, 0); tap < min(end - first, plane.x.count); ++tap) {
      const float weight = __ldg(x_firsts + (tap + 1) * resampling.width + x);
      const float* pixel = line + (first + tap - begin) * channels;
      sum.x += weight * pixel[0];
      if (channels > 1) sum.y += weight * pixel[1];
      if (channels > 2) sum.z += weight * pixel[2];
    }
    __syncthreads();
  }
  return sum;
}

__device__ void store(const Batch& batch, size_t index, float value) {
  if (batch.dtype == DType::f16) {
    static_cast<__half*>(batch.output)[index] = __float2half(value);
  } else if (batch.dtype == DType::bf16) {
    static_cast<__nv_bfloat16*>(batch.output)[index] = __float2bfloat16(value);
  } else {
    static_cast<float*>(batch.output)[index] = value;
  }
}

template <int kChannels>
__device__ float3 gather_plane(const Resampling& resampling, const PlaneTaps& plane, const float* tables,
                               int x, int y) {
  const float* x_table = tables + plane.x.offset + x;
  const float* y_table = tables + plane.y.offset + y;
  const uint8_t* corner = plane.data + static_cast<ptrdiff_t>(__ldg(y_table)) * plane.pitch +
                          static_cast<int>(__ldg(x_table)) * kChannels;
  float sums[3] = {};
#pragma unroll 1
  for (int column = 0; column < plane.x.count; column += 2, corner += 2 * kChannels) {
    const bool has_two = column + 1 < plane.x.count;
    const float first = __ldg(x_table + (column + 1) * resampling.width);
    const float second = has_two ? __ldg(x_table + (column + 2) * resampling.width) : 0;
    float pair[2 * kChannels] = {};
    const uint8_t* source = corner;
#pragma unroll 2
    for (int row = 0; row < plane.y.count; ++row, source += plane.pitch) {
      const float weight = __ldg(y_table + (row + 1) * resampling.height);
#pragma unroll
      for (int i = 0; i < 2 * kChannels; ++i) {
        if (i < kChannels || has_two) pair[i] += weight * unpack(__ldg(source + i), 0x7440);
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * kChannels; ++i) sums[i % kChannels] += (i < kChannels ? first : second) * pair[i];
  }
  return {sums[0], sums[1], sums[2]};
}

__device__ void join(float3& components, int plane, float3 found) {
  if (plane == 0) components = found;
  if (plane == 1) components = {components.x, found.x, found.y};
  if (plane == 2) components.z = found.x;
}

__device__ void finish(const Batch& batch, int row, int column, bool covered, float3 components) {
  const Resampling& resampling = batch.resamplings[blockIdx.z];
  float rgb[3];
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    rgb[i] = fminf(fmaxf(resampling.to_rgb.apply(i, components.x, components.y, components.z), 0), 255);
  }
  if (resampling.tone_curves >= 0) map_tones(batch.tables + resampling.tone_curves, rgb[0], rgb[1], rgb[2]);
  const Normalisation& normalisation = batch.normalisation;
  const size_t pixel = size_t{blockIdx.z} * resampling.rows * resampling.columns + row * resampling.row_step +
                       column * resampling.column_step;
  for (int channel = 0; channel < normalisation.channels; ++channel) {
    store(batch, pixel * normalisation.channels + channel,
          covered ? normalisation.from_rgb.apply(channel, rgb[0], rgb[1], rgb[2])
                  : normalisation.fill[channel]);
  }
}

// The grids of both kernels are wide and tall enough for either orientation.
__global__ void __launch_bounds__(kThreads, 4) preprocess_patches(const __grid_constant__ Batch batch) {
  const Resampling& resampling = batch.resamplings[blockIdx.z];
  const int row = blockIdx.y * kPatchRows + threadIdx.y, column = blockIdx.x * kPatchColumns + threadIdx.x;
  if (row >= resampling.rows || column >= resampling.columns || !has_small_filter(resampling)) return;
  const int x = column - resampling.left, y = row - resampling.top;
  const bool covered = x >= 0 && x < resampling.width && y >= 0 && y < resampling.height;
  float3 components{};
  for (int index = 0; covered && index < resampling.plane_count; ++index) {
    const PlaneTaps& plane = resampling.planes[index];
    join(components, index,
         plane.channels == 1   ? gather_plane<1>(resampling, plane, batch.tables, x, y)
         : plane.channels == 2 ? gather_plane<2>(resampling, plane, batch.tables, x, y)
                               : gather_plane<3>(resampling, plane, batch.tables, x, y));
  }
  finish(batch, row, column, covered, components);
}

__global__ void __launch_bounds__(kThreads, 4) preprocess_rows(const __grid_constant__ Batch batch) {
  __shared__ float line[kChunkSamples];
  const Resampling& resampling = batch.resamplings[blockIdx.z];
  const int row = blockIdx.y, first_column = blockIdx.x * kThreads, column = first_column + threadIdx.x;
  if (row >= resampling.rows || first_column >= resampling.columns || has_small_filter(resampling)) return;

  const int x = column - resampling.left, y = row - resampling.top;
  const int x_low = max(first_column - resampling.left, 0);
  const int x_high = min(first_column + kThreads - resampling.left, resampling.width) - 1;
  const bool block_covered = y >= 0 && y < resampling.height && x_low <= x_high;
  float3 components{};
  for (int plane = 0; block_covered && plane < resampling.plane_count; ++plane) {
    join(components, plane,
         resample_plane(resampling, resampling.planes[plane], batch.tables, x_low, x_high,
                        min(max(x, x_low), x_high), y, line));
  }
  if (column < resampling.columns)
    finish(batch, row, column, block_covered && x >= x_low && x <= x_high, components);
}

}  // namespace

void resample_on_gpu(std::span<const Resampling> resamplings, const Normalisation& normalisation,
                     const float* tables, DType dtype, void* output, void* stream) {
  const size_t picture_bytes =
      size_t{1} * resamplings[0].rows * resamplings[0].columns * normalisation.channels * size_of(dtype);
  for (size_t done = 0; done < resamplings.size(); done += kPicturesPerLaunch) {
    Batch batch{normalisation, tables, static_cast<std::byte*>(output) + done * picture_bytes, dtype};
    const auto count = static_cast<unsigned>(std::min<size_t>(resamplings.size() - done, kPicturesPerLaunch));
    dim3 patches(0, 0, count), rows(0, 0, count);
    for (unsigned i = 0; i < count; ++i) {
      const Resampling& resampling = batch.resamplings[i] = resamplings[done + i];
      const bool small = has_small_filter(resampling);
      dim3& grid = small ? patches : rows;
      grid.x = std::max<unsigned>(grid.x, ceil_div(resampling.columns, small ? kPatchColumns : kThreads));
      grid.y = std::max<unsigned>(grid.y, ceil_div(resampling.rows, small ? kPatchRows : 1));
    }
    const auto queue = static_cast<cudaStream_t>(stream);
    if (patches.x > 0) preprocess_patches<<<patches, dim3(kPatchColumns, kPatchRows), 0, queue>>>(batch);
    if (rows.x > 0) preprocess_rows<<<rows, kThreads, 0, queue>>>(batch);
    cuda::check(cudaGetLastError(), "launch the preprocessing kernel");
  }
}

}  // namespace darter::vision
