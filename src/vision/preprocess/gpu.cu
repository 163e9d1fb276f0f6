// Preprocessing on the GPU. In both kernels the grid's third axis is the picture. Both filter vertically and
// then horizontally, so they give the same bits.
//
// Under a small filter, a thread owns a few pixels of one column, and has the loads for all of them in flight
// together. A block is a rectangle of pixels, whose common samples stay in L1. A warp's results pass through
// shared memory, behind a __syncwarp, so that it stores whole vectors.
//
// Under a large one, a block is a piece of a row, with a thread for each pixel. For each plane, it first
// filters the source columns under its pixels vertically into a line of floats in shared memory, each thread
// taking one 32-bit word of every source row, so that reads are coalesced. Then each thread filters that line
// horizontally. A line too long for shared memory is taken in chunks. The two __syncthreads of a chunk hand
// the line over and back. Neighbouring output rows find their common source rows in L2, so the frame leaves
// DRAM once.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/common/element.cuh"
#include "cuda/error.h"
#include "vision/preprocess/kernels.h"
#include "vision/preprocess/tone.h"

namespace darter::vision {
namespace {

constexpr int kThreads = 256;
constexpr int kChunkSamples = 3072;  // A multiple of four, and of every number of channels.
constexpr int kPicturesPerLaunch = 64;
constexpr int kPatchColumns = 32, kPatchWarps = 4;
constexpr int kThreadRows = 4, kPatchRows = kPatchWarps * kThreadRows;

// The resamplings travel as the kernel's argument, since a copy would queue behind the uploads of frames.
struct Batch {
  Normalisation normalisation;
  const float* tables;
  void* output;
  DType dtype;
  bool has_vectors;  // The output is aligned, and has three channels of 16 bits.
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

__device__ uint16_t narrowed(DType dtype, float value) {
  return dtype == DType::f16 ? __half_as_ushort(__float2half(value))
                             : __bfloat16_as_ushort(__float2bfloat16(value));
}

template <int kChannels>
__device__ void gather_plane(const Resampling& resampling, const PlaneTaps& plane, const float* tables, int x,
                             const int (&ys)[kThreadRows], float3 (&found)[kThreadRows]) {
  // A byte's bits are those of a float 2^149 times as small, so with larger weights it needs no conversion.
  constexpr float kRowGain = 0x1p125F, kColumnGain = 0x1p24F;
  const float* x_table = tables + plane.x.offset + x;
  const float* y_table = tables + plane.y.offset;
  const uint8_t* corners[kThreadRows];
  const int left = static_cast<int>(__ldg(x_table)) * kChannels;
#pragma unroll
  for (int i = 0; i < kThreadRows; ++i)
    corners[i] = plane.data + (int64_t{static_cast<int>(__ldg(y_table + ys[i]))} * plane.pitch + left);
  float sums[kThreadRows][3] = {};
#pragma unroll 1
  for (int column = 0; column < plane.x.count; column += 2) {
    const bool has_two = column + 1 < plane.x.count;
    const float first = __ldg(x_table + (column + 1) * resampling.width) * kColumnGain;
    const float second = has_two ? __ldg(x_table + (column + 2) * resampling.width) * kColumnGain : 0;
    float pairs[kThreadRows][2 * kChannels] = {};
    const float* weights = y_table;
#pragma unroll 1
    for (int row = 0; row < plane.y.count; ++row) {
      weights += resampling.height;
#pragma unroll
      for (int i = 0; i < kThreadRows; ++i) {
        const float weight = __ldg(cuda::moved(weights, ys[i], sizeof(float))) * kRowGain;
        const uint8_t* source = cuda::moved(corners[i], row, plane.pitch);
#pragma unroll
        for (int j = 0; j < 2 * kChannels; ++j) {
          if (j < kChannels || has_two) pairs[i][j] += weight * __uint_as_float(__ldg(source + j));
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kThreadRows; ++i) {
      corners[i] += 2 * kChannels;
#pragma unroll
      for (int j = 0; j < 2 * kChannels; ++j)
        sums[i][j % kChannels] += (j < kChannels ? first : second) * pairs[i][j];
    }
  }
#pragma unroll
  for (int i = 0; i < kThreadRows; ++i) found[i] = {sums[i][0], sums[i][1], sums[i][2]};
}

__device__ void join(float3& components, int plane, float3 found) {
  if (plane == 0) components = found;
  if (plane == 1) components = {components.x, found.x, found.y};
  if (plane == 2) components.z = found.x;
}

// A pixel as the model takes it. With one channel, only the first value counts.
struct Pixel {
  float values[3];
};

// `covered` has a bit for each pixel that shows the picture.
template <int kCount>
__device__ void normalise(const Batch& batch, unsigned covered, const float3 (&components)[kCount],
                          Pixel (&pixels)[kCount]) {
  const Resampling& resampling = batch.resamplings[blockIdx.z];
  float rgb[kCount][3];
#pragma unroll
  for (int i = 0; i < 3 * kCount; ++i) {
    const float3& own = components[i / 3];
    rgb[i / 3][i % 3] = fminf(fmaxf(resampling.to_rgb.apply(i % 3, own.x, own.y, own.z), 0), 255);
  }
  if (resampling.tone_curves >= 0) {
#pragma unroll
    for (auto& [red, green, blue] : rgb) map_tones(batch.tables + resampling.tone_curves, red, green, blue);
  }
#pragma unroll
  for (int i = 0; i < 3 * kCount; ++i) {
    const auto& [red, green, blue] = rgb[i / 3];
    pixels[i / 3].values[i % 3] = (covered >> i / 3 & 1) != 0
                                      ? batch.normalisation.from_rgb.apply(i % 3, red, green, blue)
                                      : batch.normalisation.fill[i % 3];
  }
}

// Of the pixel's first element in the output.
__device__ size_t index_of(const Batch& batch, int row, int column) {
  const Resampling& resampling = batch.resamplings[blockIdx.z];
  return (size_t{blockIdx.z} * resampling.rows * resampling.columns + row * resampling.row_step +
          column * resampling.column_step) *
         batch.normalisation.channels;
}

__device__ void store(const Batch& batch, int row, int column, const Pixel& pixel) {
  const size_t first = index_of(batch, row, column);
#pragma unroll
  for (int i = 0; i < 3 && i < batch.normalisation.channels; ++i) {
    if (batch.dtype == DType::f32) {
      static_cast<float*>(batch.output)[first + i] = pixel.values[i];
    } else {
      static_cast<uint16_t*>(batch.output)[first + i] = narrowed(batch.dtype, pixel.values[i]);
    }
  }
}

// Of a warp's pixels, in 16 bits and three channels.
__device__ void store_vectors(const Batch& batch, int first_row, const Pixel (&pixels)[kThreadRows]) {
  constexpr int kRowVectors = 3 * kPatchColumns / 8;
  __shared__ uint4 staged[kPatchWarps][kThreadRows * kRowVectors];
  const Resampling& resampling = batch.resamplings[blockIdx.z];
  auto* own = reinterpret_cast<uint16_t*>(staged[threadIdx.y]) + 3 * threadIdx.x;
#pragma unroll
  for (int i = 0; i < 3 * kThreadRows; ++i)
    own[i / 3 * 3 * kPatchColumns + i % 3] = narrowed(batch.dtype, pixels[i / 3].values[i % 3]);
  __syncwarp();
  const int first_column = blockIdx.x * kPatchColumns;
  for (int i = threadIdx.x; i < kThreadRows * kRowVectors; i += kPatchColumns) {
    const int row = first_row + i / kRowVectors, element = i % kRowVectors * 8;
    if (row >= resampling.rows || element >= 3 * (resampling.columns - first_column)) continue;
    uint16_t* to = static_cast<uint16_t*>(batch.output) + index_of(batch, row, first_column) + element;
    *reinterpret_cast<uint4*>(to) = staged[threadIdx.y][i];
  }
}

// The grids of both kernels are wide and tall enough for either orientation.
__global__ void __launch_bounds__(kPatchColumns* kPatchWarps, 5)
    preprocess_patches(const __grid_constant__ Batch batch) {
  const Resampling& resampling = batch.resamplings[blockIdx.z];
  const int first_row = blockIdx.y * kPatchRows + threadIdx.y * kThreadRows;
  const int column = blockIdx.x * kPatchColumns + threadIdx.x;
  if (first_row >= resampling.rows || !has_small_filter(resampling)) return;
  const int x = column - resampling.left, y = first_row - resampling.top;
  int ys[kThreadRows];
  unsigned covered = 0;
#pragma unroll
  for (int i = 0; i < kThreadRows; ++i) {
    ys[i] = max(min(y + i, resampling.height - 1), 0);
    if (x >= 0 && x < resampling.width && y + i >= 0 && y + i < resampling.height) covered |= 1U << i;
  }
  float3 components[kThreadRows] = {};
#pragma unroll 1
  for (int index = 0; covered != 0 && index < resampling.plane_count; ++index) {
    const PlaneTaps& plane = resampling.planes[index];
    float3 found[kThreadRows];
    plane.channels == 1   ? gather_plane<1>(resampling, plane, batch.tables, x, ys, found)
    : plane.channels == 2 ? gather_plane<2>(resampling, plane, batch.tables, x, ys, found)
                          : gather_plane<3>(resampling, plane, batch.tables, x, ys, found);
#pragma unroll
    for (int i = 0; i < kThreadRows; ++i) join(components[i], index, found[i]);
  }
  Pixel pixels[kThreadRows];
  normalise(batch, covered, components, pixels);
  if (batch.has_vectors && resampling.column_step == 1 && resampling.columns % 8 == 0)
    return store_vectors(batch, first_row, pixels);
#pragma unroll
  for (int i = 0; i < kThreadRows; ++i) {
    if (first_row + i < resampling.rows && column < resampling.columns)
      store(batch, first_row + i, column, pixels[i]);
  }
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
  Pixel pixels[1];
  normalise(batch, block_covered && x >= x_low && x <= x_high, {components}, pixels);
  if (column < resampling.columns) store(batch, row, column, pixels[0]);
}

}  // namespace

void resample_on_gpu(std::span<const Resampling> resamplings, const Normalisation& normalisation,
                     const float* tables, DType dtype, void* output, void* stream) {
  const size_t picture_bytes =
      size_t{1} * resamplings[0].rows * resamplings[0].columns * normalisation.channels * size_of(dtype);
  const bool has_vectors = dtype != DType::f32 && normalisation.channels == 3 &&
                           reinterpret_cast<uintptr_t>(output) % sizeof(uint4) == 0;
  for (size_t done = 0; done < resamplings.size(); done += kPicturesPerLaunch) {
    Batch batch{normalisation, tables, static_cast<std::byte*>(output) + done * picture_bytes, dtype,
                has_vectors};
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
    if (patches.x > 0) preprocess_patches<<<patches, dim3(kPatchColumns, kPatchWarps), 0, queue>>>(batch);
    if (rows.x > 0) preprocess_rows<<<rows, kThreads, 0, queue>>>(batch);
    cuda::check(cudaGetLastError(), "launch the preprocessing kernel");
  }
}

}  // namespace darter::vision
