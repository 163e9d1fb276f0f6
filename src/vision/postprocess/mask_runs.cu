// Instance masks on the GPU. The grid is [places, pictures], and a thread owns a few neighbouring columns of
// its block's box. It counts their runs, and after two __syncthreads, between which one thread takes room in
// the picture's list for all, it finds them again and writes them.
#include "cuda/error.h"
#include "vision/postprocess/mask_runs.h"

namespace darter::vision {
namespace {

constexpr int kThreads = 512, kPicturesPerLaunch = 64;

struct Batch {
  MaskInputs inputs;
  float min_score;
  Span* lists;
  size_t first_picture;
  Geometry geometries[kPicturesPerLaunch];
};

__device__ int edge(float position, int extent) { return ceilf(fminf(fmaxf(position, 0), extent)); }

__global__ void __launch_bounds__(kThreads) find_all_runs(const __grid_constant__ Batch batch) {
  __shared__ uint32_t starts[kThreads];
  const MaskInputs& inputs = batch.inputs;
  const size_t picture = batch.first_picture + blockIdx.y, place = picture * inputs.places + blockIdx.x;
  if (!(inputs.scores[place] >= batch.min_score)) return;
  const MaskGrid grid{batch.geometries[blockIdx.y], inputs.cells};
  const Geometry& geometry = grid.geometry;
  const auto [width, height] = geometry.picture;
  const float* box = inputs.boxes + 4 * place;
  const int left = edge(geometry.to_picture_x(box[0]), width),
            right = edge(geometry.to_picture_x(box[2]), width);
  const int top = edge(geometry.to_picture_y(box[1]), height),
            bottom = edge(geometry.to_picture_y(box[3]), height);
  const int share = (right - left + kThreads - 1) / kThreads,
            first = left + static_cast<int>(threadIdx.x) * share;
  const int count = inputs.weight_count;
  const float* cells = inputs.prototypes + picture * grid.cells.width * grid.cells.height * count;
  const auto logit = [&](int x, int y) {
    return weighted_sum(cells + (y * grid.cells.width + x) * count, inputs.weights + place * count, count);
  };

  Span* const list = batch.lists + picture * spans_in_list(inputs.places);
  const uint32_t first_run = 1 + inputs.places;
  uint32_t next = 0;
#pragma unroll 1
  for (int writes = 0; writes < 2; ++writes) {
    for (int x = first; x < min(first + share, right); ++x) {
      find_runs(
          grid.column(x), top, bottom, [&](int y) { return grid.row(y); }, logit,
          [&](int begin, int end) {
            if (writes) list[next] = {1U * x * height + begin, 1U * x * height + end};
            ++next;
          });
    }
    if (writes) return;
    starts[threadIdx.x] = next;
    __syncthreads();
    if (threadIdx.x == 0) {
      uint32_t sum = 0;
      for (uint32_t& start : starts) start = (sum += start) - start;
      const uint32_t before = atomicAdd(&list[0].begin, min(sum, kMostRuns + 1));
      list[1 + blockIdx.x] = {first_run + before, first_run + before + sum};
    }
    __syncthreads();
    const Span room = list[1 + blockIdx.x];
    if (room.end > first_run + kMostRuns) return;
    next = room.begin + starts[threadIdx.x];
  }
}

}  // namespace

void find_runs_on_gpu(const MaskInputs& inputs, std::span<const Geometry> geometries, float min_score,
                      Span* lists, void* stream) {
  const auto queue = static_cast<cudaStream_t>(stream);
  cuda::check(
      cudaMemsetAsync(lists, 0, geometries.size() * spans_in_list(inputs.places) * sizeof(Span), queue),
      "clear the masks");
  for (size_t done = 0; done < geometries.size(); done += kPicturesPerLaunch) {
    Batch batch{inputs, min_score, lists, done};
    const size_t count = std::min<size_t>(geometries.size() - done, kPicturesPerLaunch);
    std::ranges::copy(geometries.subspan(done, count), batch.geometries);
    find_all_runs<<<dim3(inputs.places, count), kThreads, 0, queue>>>(batch);
    cuda::check(cudaGetLastError(), "launch the kernel that makes masks");
  }
}

}  // namespace darter::vision
