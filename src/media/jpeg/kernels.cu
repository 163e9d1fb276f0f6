// After one that fetches their data, three kernels decode a group of JPEGs. In the first, a thread block
// finds the blocks of one picture, with its Huffman tables and Pieces in shared memory and a __syncthreads
// after each step. In the second, a thread decodes and transforms one 8 x 8 block in a column of shared
// memory that is its own. In the third, a thread makes one pixel. The last two have a row of the grid for
// each picture, and no barriers.
#include "cuda/error.h"
#include "media/jpeg/index.h"
#include "media/jpeg/samples.h"

namespace darter::media::jpeg {
namespace {

constexpr int kBlockThreads = 128, kPixelThreads = 256, kPixelsPerThread = 8;

__global__ void __launch_bounds__(kIndexThreads) fetch_scans(const Job* jobs) {
  const Job job = jobs[blockIdx.x];
#pragma unroll 4
  for (uint32_t i = threadIdx.x; i * sizeof(uint4) < job.source_bytes; i += kIndexThreads)
    reinterpret_cast<uint4*>(job.scan)[i] = __ldg(static_cast<const uint4*>(job.source) + i);
}

__global__ void __launch_bounds__(kIndexThreads, 1) find_blocks(const Job* jobs) {
  __shared__ HuffmanTables tables;
  __shared__ Pieces pieces;
  const Job job = jobs[blockIdx.x];
  for (int i = threadIdx.x; i < sizeof tables / 4; i += kIndexThreads)
    reinterpret_cast<uint32_t*>(&tables)[i] = reinterpret_cast<const uint32_t*>(&job.scan->tables)[i];
  __syncthreads();
  index_blocks(job, tables, pieces, [](uint32_t count, auto step) {
    return __syncthreads_or(threadIdx.x < count && step(threadIdx.x)) != 0;
  });
}

__global__ void __launch_bounds__(kBlockThreads) decode_blocks(const Job* jobs) {
  __shared__ int blocks[kCoefficients * kBlockThreads];
  const Job job = jobs[blockIdx.y];
  if (!job.outcome->complete) return;
  for (uint32_t i = blockIdx.x * kBlockThreads + threadIdx.x; i < job.scan->blocks;
       i += gridDim.x * kBlockThreads)
    decode_block<kBlockThreads>(job, i, blocks + threadIdx.x);
}

__global__ void __launch_bounds__(kPixelThreads) make_pixels(const Job* jobs) {
  const Job job = jobs[blockIdx.y];
  const uint32_t pixels = job.scan->width * job.scan->height;
  for (uint32_t i = blockIdx.x * kPixelThreads + threadIdx.x; i < pixels; i += gridDim.x * kPixelThreads)
    write_pixel(job, i);
}

}  // namespace

void decode_on_gpu(const Job* jobs, int count, size_t blocks, size_t pixels, void* stream) {
  const auto queue = static_cast<cudaStream_t>(stream);
  const auto grid = [&](size_t work, int share) { return dim3(work / count / share + 1, count); };
  fetch_scans<<<count, kIndexThreads, 0, queue>>>(jobs);
  find_blocks<<<count, kIndexThreads, 0, queue>>>(jobs);
  decode_blocks<<<grid(blocks, kBlockThreads), kBlockThreads, 0, queue>>>(jobs);
  make_pixels<<<grid(pixels, kPixelThreads * kPixelsPerThread), kPixelThreads, 0, queue>>>(jobs);
  cuda::check(cudaGetLastError(), "launch the JPEG kernels");
}

}  // namespace darter::media::jpeg
