// Nms. A block works through one group's candidates in batches, best first (see ranking.cuh), with a thread
// holding each candidate's box.
//
// A batch is first thinned by the boxes that earlier batches kept. Then the warps take turns: one settles its
// own 32 candidates by shuffles and appends the survivors to shared memory; after a barrier the later warps
// test theirs against those.
#include "cuda/choice/families.h"
#include "cuda/indexing/ranking.cuh"

namespace darter::cuda {
namespace {

struct NmsArguments {
  Tensor boxes, scores;
  int box_strides[3], score_strides[3];
  const int* classes;  // Or null.
  int* kept;
  int groups, count, limit;
  float iou_threshold, score_threshold;
};

struct Box {
  float left, top, right, bottom;
  int label;
};

__device__ __forceinline__ Box load_box(const NmsArguments& args, int image, int position) {
  float corners[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    corners[i] = load_float(
        args.boxes, image * args.box_strides[0] + position * args.box_strides[1] + i * args.box_strides[2]);
  }
  return {fminf(corners[0], corners[2]), fminf(corners[1], corners[3]), fmaxf(corners[0], corners[2]),
          fmaxf(corners[1], corners[3]),
          args.classes != nullptr ? args.classes[image * args.count + position] : 0};
}

// No operation is fused with another, so that a ratio at the threshold falls as it does on a CPU.
__device__ __forceinline__ bool overlaps(const Box& a, const Box& b, float threshold) {
  if (a.label != b.label) return false;
  const auto area = [](const Box& box) { return __fmul_rn(box.right - box.left, box.bottom - box.top); };
  const float both = __fmul_rn(fmaxf(fminf(a.right, b.right) - fmaxf(a.left, b.left), 0),
                               fmaxf(fminf(a.bottom, b.bottom) - fmaxf(a.top, b.top), 0));
  return (both > 0 ? both / (area(a) + area(b) - both) : 0) > threshold;
}

// The lanes of the calling warp whose boxes no better box of the same warp suppresses.
__device__ __forceinline__ unsigned settle_warp(const Box& box, bool alive, float threshold) {
  unsigned survivors = 0;
  for (unsigned open = __ballot_sync(kAllLanes, alive); open != 0;) {
    const int best = __ffs(open) - 1;
    const auto from_best = [&](auto value) { return __shfl_sync(kAllLanes, value, best); };
    const Box winner{from_best(box.left), from_best(box.top), from_best(box.right), from_best(box.bottom),
                     from_best(box.label)};
    survivors |= 1U << best;
    open &= ~(__ballot_sync(kAllLanes, overlaps(winner, box, threshold)) | survivors);
  }
  return survivors;
}

__global__ void __launch_bounds__(kMaxBatch, 1) nms_kernel(const __grid_constant__ NmsArguments args) {
  __shared__ Ranking<uint64_t> ranking;
  __shared__ Box winners[kMaxBatch];
  __shared__ int winners_through[kMaxBatch / kWarp];  // Their number after each warp's turn.
  const int image = blockIdx.x / args.groups;
  const int scores = image * args.score_strides[0] + blockIdx.x % args.groups * args.score_strides[1];
  const auto key_at = [&](int position) -> uint64_t {
    const float score = load_float(args.scores, scores + position * args.score_strides[2]);
    return score > args.score_threshold ? make_key(sortable(score), position) : kNoKey;
  };
  int* const kept = args.kept + blockIdx.x * args.limit;
  const int thread = threadIdx.x;
  const int capacity = blockDim.x;
  begin_kernel();

  int kept_count = 0;
  for (uint64_t ceiling = kNoKey; kept_count < args.limit;) {
    const int wanted = capacity / 2;
    const int size = ranking.next_batch(key_at, args.count, ceiling, wanted, capacity);
    bool alive = thread < size;
    const int position = alive ? position_of(ranking.keys[thread]) : 0;
    const Box box = alive ? load_box(args, image, position) : Box{};

    for (int first = 0; first < kept_count; first += capacity) {
      const int earlier = min(kept_count - first, capacity);
      if (thread < earlier) winners[thread] = load_box(args, image, kept[first + thread]);
      __syncthreads();
      for (int i = 0; i < earlier && alive; ++i) alive = !overlaps(winners[i], box, args.iou_threshold);
      __syncthreads();
    }

    int found = 0;
    for (int turn = 0; turn * kWarp < size && kept_count + found < args.limit; ++turn) {
      if (thread / kWarp == turn) {
        const unsigned survivors = settle_warp(box, alive, args.iou_threshold);
        const unsigned own_bit = 1U << thread % kWarp;
        const int slot = found + __popc(survivors & (own_bit - 1));
        if ((survivors & own_bit) != 0) {
          winners[slot] = box;
          if (kept_count + slot < args.limit) kept[kept_count + slot] = position;
        }
        if (own_bit == 1) winners_through[turn] = found + __popc(survivors);
        alive = false;
      }
      __syncthreads();
      const int through = winners_through[turn];
      for (int i = found; i < through && alive; ++i) alive = !overlaps(winners[i], box, args.iou_threshold);
      found = through;
    }
    kept_count += found;
    if (size < wanted || args.count <= capacity) break;
    ceiling = ranking.keys[size - 1];
  }
  for (int slot = kept_count + thread; slot < args.limit; slot += capacity) kept[slot] = -1;
}

void enqueue_nms(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  const auto& op = site.op<ir::Nms>();
  const Operand boxes = site.input(ir::Nms::kBoxes);
  const Operand scores = site.input(ir::Nms::kScores);
  const void* classes =
      site.has_input(ir::Nms::kClasses) ? site.input(ir::Nms::kClasses).at(addresses).data : nullptr;
  const unsigned threads = std::max(kWarp, power_of_two_for(scores.extent(2), kMaxBatch));
  launch(nms_kernel, {static_cast<unsigned>(scores.extent(0) * scores.extent(1)), threads}, stream,
         {boxes.at(addresses),
          scores.at(addresses),
          {boxes.stride(0), boxes.stride(1), boxes.stride(2)},
          {scores.stride(0), scores.stride(1), scores.stride(2)},
          static_cast<const int*>(classes),
          static_cast<int*>(site.output().at(addresses).data),
          scores.extent(1),
          scores.extent(2),
          static_cast<int>(op.limit),
          op.iou_threshold,
          op.score_threshold});
}

plan::Demand nms_input(const Card& /*card*/, const ir::Graph& /*graph*/, const ir::Node& /*node*/,
                       int index) {
  return {index == ir::Nms::kClasses ? plan::Demand::Form::dense : plan::Demand::Form::any};
}

Candidate offer_nms(const Start& start) { return plain_step(start.node, "nms", enqueue_nms); }

}  // namespace

const Family kNms{only<offer_nms>, takes_every<ir::Nms>, nms_input, kDense};

}  // namespace darter::cuda
