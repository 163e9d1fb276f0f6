// TopK. A block ranks one dense row, a batch at a time; see ranking.cuh.
#include "cuda/choice/families.h"
#include "cuda/indexing/ranking.cuh"

namespace darter::cuda {
namespace {

struct TopKArguments {
  Tensor x, values, positions;
  int extent, k;
  int capacity;
  bool largest;
};

template <class T>
__global__ void __launch_bounds__(kMaxBatch, 1) top_k_kernel(const __grid_constant__ TopKArguments args) {
  const int start = blockIdx.x * args.extent;
  const auto key_at = [&](int position) {
    T value;
    if constexpr (std::is_same_v<T, float>) {
      value = load_float(args.x, start + position);
    } else {
      value = load_any<T>(args.x, start + position);
    }
    return make_key(args.largest ? sortable(value) : ~sortable(value), position);
  };
  using Key = decltype(key_at(0));
  __shared__ Ranking<Key> ranking;
  begin_kernel();

  Key ceiling = kNoKey;
  for (int done = 0; done < args.k;) {
    const int wanted = min(args.k - done, args.capacity);
    ranking.next_batch(key_at, args.extent, ceiling, wanted, args.capacity);
    if (threadIdx.x < wanted) {
      const int position = position_of(ranking.keys[threadIdx.x]);
      const int slot = blockIdx.x * args.k + done + threadIdx.x;
      store_any(args.values, slot, load_any<T>(args.x, start + position));
      element<int64_t>(args.positions, slot) = position;
    }
    ceiling = ranking.keys[wanted - 1];
    done += wanted;
  }
}

void enqueue_top_k(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  constexpr int kPerThread = 4;
  const auto& op = site.op<ir::TopK>();
  const Operand x = site.input();
  // Slack lets the selection stop a digit or two sooner.
  const int capacity = power_of_two_for(std::min<int64_t>(2 * op.k + kWarp, x.channels()), kMaxBatch);
  const int threads = std::max({kWarp, capacity, power_of_two_for(x.channels() / kPerThread, kMaxBatch)});
  launch(for_type(x.dtype(), top_k_kernel<float>, top_k_kernel<double>, top_k_kernel<int64_t>),
         {static_cast<unsigned>(x.size() / x.channels()), static_cast<unsigned>(threads)}, stream,
         {x.at(addresses), site.output(0).at(addresses), site.output(1).at(addresses), x.channels(),
          static_cast<int>(op.k), capacity, op.largest});
}

Candidate offer_top_k(const Start& start) { return plain_step(start.node, "top_k", enqueue_top_k); }

}  // namespace

const Family kTopK{only<offer_top_k>, takes_every<ir::TopK>, kDense, kDense};

}  // namespace darter::cuda
