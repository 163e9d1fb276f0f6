// Scatter. Atomic merges would depend on which thread came first, so the updates are instead chained into one
// list for each row, and a thread for each element of the result merges its row's updates in their order.
// The scratch holds the head of each row's list and then each update's successor.
#include "cuda/choice/families.h"
#include "cuda/common/element.cuh"
#include "cuda/common/indexing.cuh"

namespace darter::cuda {
namespace {

using Merge = ir::Scatter::Merge;

struct ScatterArguments {
  Tensor data, indices, updates, y;
  int *heads, *successors;
  int rows, update_count;
  Divisor width;
  Merge merge;
};

constexpr int kEnd = -1;
// Ordering a list takes the square of its length. Past this, reading through all the indices is cheaper.
constexpr int kLongestOrderedList = 64;

// -1 where the update is skipped.
__device__ __forceinline__ int row_of(const ScatterArguments& args, int update) {
  const int64_t index = load_index(args.indices, update);
  const int64_t row = index < 0 ? index + args.rows : index;
  return row >= 0 && row < args.rows ? static_cast<int>(row) : -1;
}

__global__ void __launch_bounds__(kThreads) clear_lists(const __grid_constant__ ScatterArguments args) {
  begin_kernel();
  if (thread_index() < args.rows) args.heads[thread_index()] = kEnd;
}

__global__ void __launch_bounds__(kThreads) link_updates(const __grid_constant__ ScatterArguments args) {
  begin_kernel();
  const int update = thread_index();
  const int row = update < args.update_count ? row_of(args, update) : -1;
  if (row >= 0) args.successors[update] = atomicExch(args.heads + row, update);
}

template <class T>
__device__ __forceinline__ T merged(Merge merge, T present, T update) {
  switch (merge) {
    case Merge::add: return present + update;
    case Merge::mul: return present * update;
    case Merge::min: return smaller(present, update);
    case Merge::max: return larger(present, update);
    default: return update;
  }
}

// The row's first update after `last`, or update_count.
__device__ __forceinline__ int next_update(const ScatterArguments& args, int row, int last, bool long_list) {
  int next = last + 1;
  if (long_list) {
    while (next < args.update_count && row_of(args, next) != row) ++next;
    return next;
  }
  next = args.update_count;
  for (int update = args.heads[row]; update != kEnd; update = args.successors[update]) {
    if (update > last) next = min(next, update);
  }
  return next;
}

template <class T>
__global__ void __launch_bounds__(kThreads) merge_updates(const __grid_constant__ ScatterArguments args) {
  int row = thread_index();
  const int column = args.width.peel(row);
  begin_kernel();
  if (row >= args.rows) return;
  int length = 0;
  for (int update = args.heads[row]; update != kEnd && length <= kLongestOrderedList;
       update = args.successors[update]) {
    ++length;
  }
  T value = load_any<T>(args.data, thread_index());
  for (int update = -1;
       (update = next_update(args, row, update, length > kLongestOrderedList)) < args.update_count;) {
    value = merged(args.merge, value, load_any<T>(args.updates, update * args.width.value() + column));
  }
  store_any(args.y, thread_index(), value);
}

void enqueue_scatter(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  const Operand y = site.output();
  const Operand indices = site.input(ir::Scatter::kIndices);
  auto* heads = reinterpret_cast<int*>(addresses.scratch());
  const ScatterArguments args{site.input(ir::Scatter::kData).at(addresses),
                              indices.at(addresses),
                              site.input(ir::Scatter::kUpdates).at(addresses),
                              y.at(addresses),
                              heads,
                              heads + y.extent(0),
                              y.extent(0),
                              indices.size(),
                              y.extent(1),
                              site.op<ir::Scatter>().merge};
  launch(clear_lists, {blocks_for(args.rows), kThreads}, stream, args);
  if (args.update_count > 0) launch(link_updates, {blocks_for(args.update_count), kThreads}, stream, args);
  launch(for_type(y.dtype(), merge_updates<float>, merge_updates<double>, merge_updates<int64_t>),
         {blocks_for(y.size()), kThreads}, stream, args);
}

Candidate offer_scatter(const Start& start) {
  const Site site = start.site();
  const int64_t links = site.output().shape()[0] + site.input(ir::Scatter::kIndices).shape()[0];
  return plain_step(start.node, "scatter", enqueue_scatter, links * sizeof(int));
}

}  // namespace

const Family kScatter{only<offer_scatter>, takes_every<ir::Scatter>, kDense, kDense};

}  // namespace darter::cuda
