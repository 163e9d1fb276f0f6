// A Map without links, for any types: the copies and casts that the planner inserts. A thread moves one
// vector where both sides are dense along the same axis, and otherwise one element or a few.
#include <utility>

#include "cuda/common/element.cuh"
#include "cuda/common/indexing.cuh"
#include "cuda/elementwise/copy.h"

namespace darter::cuda {
namespace {

struct CopyArguments {
  Tensor from, to;
  Indexer<2> indexer;
  int count;
};

__global__ void __launch_bounds__(kThreads) copy_vectors(const __grid_constant__ CopyArguments args) {
  int offsets[2];
  args.indexer.locate(thread_index(), offsets);
  begin_kernel();
  if (thread_index() >= args.count) return;
  float values[kVector];
  load_floats<kVector>(args.from, offsets[0], values);
  store_floats<kVector>(args.to, offsets[1], values);
}

// Half a vector of f32 to 16 bits, as when an image is cut into patches of four columns.
__global__ void __launch_bounds__(kThreads) copy_quads(const __grid_constant__ CopyArguments args) {
  int offsets[2];
  args.indexer.locate(thread_index(), offsets);
  begin_kernel();
  if (thread_index() >= args.count) return;
  const float4 x = reinterpret_cast<const float4&>(element<float>(args.from, offsets[0]));
  reinterpret_cast<uint2&>(element<uint16_t>(args.to, offsets[1])) =
      args.to.dtype == DType::f16 ? uint2{pack_pair<DType::f16>(x.x, x.y), pack_pair<DType::f16>(x.z, x.w)}
                                  : uint2{pack_pair<DType::bf16>(x.x, x.y), pack_pair<DType::bf16>(x.z, x.w)};
}

// With one small load in flight for each thread, memory would stand idle most of the time.
constexpr int kWordsAtOnce = 8;

__device__ __forceinline__ uint32_t narrowed(DType /*type*/, uint32_t word) { return word; }
__device__ __forceinline__ uint16_t narrowed(DType /*type*/, uint16_t word) { return word; }
__device__ __forceinline__ uint32_t narrowed(DType type, float2 pair) {
  return type == DType::f16 ? pack_pair<DType::f16>(pair.x, pair.y) : pack_pair<DType::bf16>(pair.x, pair.y);
}

// To 16-bit floats, singly or in pairs, as in a shuffle of channels. They come in the same type or in f32.
template <class Word, class Source = Word>
__global__ void __launch_bounds__(kThreads) copy_words(const __grid_constant__ CopyArguments args) {
  const int first = block_index() * kThreads * kWordsAtOnce + static_cast<int>(threadIdx.x);
  int indices[kWordsAtOnce], offsets[kWordsAtOnce][2];
#pragma unroll
  for (int i = 0; i < kWordsAtOnce; ++i) indices[i] = first + min(i * kThreads, args.count - 1 - first);
  args.indexer.locate(indices, offsets);
  begin_kernel();
  using Element = std::conditional_t<std::is_same_v<Source, Word>, uint16_t, float>;
  Source words[kWordsAtOnce];
#pragma unroll
  for (int i = 0; i < kWordsAtOnce; ++i)
    words[i] = reinterpret_cast<const Source&>(element<Element>(args.from, offsets[i][0]));
#pragma unroll
  for (int i = 0; i < kWordsAtOnce; ++i) {
    if (i * kThreads < args.count - first)
      reinterpret_cast<Word&>(element<uint16_t>(args.to, offsets[i][1])) = narrowed(args.to.dtype, words[i]);
  }
}

// T holds every value of the source's type.
template <class T>
__global__ void __launch_bounds__(kThreads) copy_elements(const __grid_constant__ CopyArguments args) {
  int offsets[2];
  args.indexer.locate(thread_index(), offsets);
  begin_kernel();
  if (thread_index() < args.count) store_any(args.to, offsets[1], load_any<T>(args.from, offsets[0]));
}

struct PadArguments {
  Tensor from, to;
  Indexer<1> rows;
  // A row's vectors go to neighbouring threads in runs. Where the rows lie side by side a run is short, so
  // that a warp reads whole sectors across them.
  Divisor run, row_count, panel_vectors;
  int length, stride, vectors;
};

__global__ void __launch_bounds__(kThreads) pad_rows(const __grid_constant__ PadArguments args) {
  int vector = thread_index();
  const int in_run = args.run.peel(vector), row = args.row_count.peel(vector);
  vector = vector * args.run.value() + in_run;
  const int first = vector * kVector;
  int start[1];
  args.rows.locate(row, start);
  begin_kernel();
  if (vector >= args.vectors) return;
  float values[kVector];
  const auto read = [&](DType type) {
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      values[i] = first + i < args.length
                      ? load_float({args.from.data, type}, start[0] + (first + i) * args.stride)
                      : 0;
    }
  };
  args.from.dtype == DType::f32 ? read(DType::f32)
                                : read(args.from.dtype == DType::f16 ? DType::f16 : DType::bf16);
  const int in_panel = args.panel_vectors.peel(vector);
  store_floats<kVector>(
      args.to, ((vector * args.row_count.value() + row) * args.panel_vectors.value() + in_panel) * kVector,
      values);
}

}  // namespace

void launch_copy(Tensor from, Tensor to, const Walk& walk, cudaStream_t stream) {
  const int count = count_of(walk.shape);
  const CopyArguments args{from, to, {walk.shape, {walk.strides.front(), walk.strides.back()}}, count};
  if (walk.kind != Walk::Kind::vectors && from.dtype == to.dtype && is_short_float(from.dtype)) {
    return launch(walk.kind == Walk::Kind::pairs ? copy_words<uint32_t> : copy_words<uint16_t>,
                  {blocks_for(ceil_div(count, kWordsAtOnce)), kThreads}, stream, args);
  }
  if (walk.kind == Walk::Kind::pairs)
    return launch(copy_words<uint32_t, float2>, {blocks_for(ceil_div(count, kWordsAtOnce)), kThreads}, stream,
                  args);
  const auto kernel =
      walk.kind == Walk::Kind::vectors ? copy_vectors
      : walk.kind == Walk::Kind::quads
          ? copy_quads
          : for_type(from.dtype, copy_elements<float>, copy_elements<double>, copy_elements<int64_t>);
  launch(kernel, {blocks_for(count), kThreads}, stream, args);
}

void launch_pad_rows(Tensor from, Shape shape, Strides strides, Tensor to, int panel, cudaStream_t stream) {
  const int length = static_cast<int>(std::exchange(shape.back(), 1));
  const int rows = count_of(shape), vectors = round_up(length, panel) / kVector;
  const int run = strides.back() > kVector ? std::min(2, vectors) : panel / kVector;
  launch(pad_rows, {blocks_for(rows * round_up(vectors, run)), kThreads}, stream,
         {from,
          to,
          {shape, {strides}},
          run,
          rows,
          panel / kVector,
          length,
          static_cast<int>(strides.back()),
          vectors});
}

}  // namespace darter::cuda
