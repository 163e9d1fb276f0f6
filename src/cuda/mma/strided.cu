// Products of thin or small matrices, for which a copy of an operand would cost as much as the product.
//
// Layout: a block makes one tile of one product. Shared memory holds a chunk of the depth of both factors,
// each in the orientation that it has in global memory, and ldmatrix turns it if need be. The sums leave
// through the same memory, in the orientation of the result.
// Warps: each takes 16 of the tile's rows and all its columns. Where the rows are few, several warps share
// them and take turns along the depth.
// Barriers: one on either side of each chunk's products, and one before the result is read. Nothing overlaps
// within a block, so chunks are as deep as fits, and the other blocks of a multiprocessor hide the copies.
#include <cstdint>
#include <numeric>

#include "cuda/common/element.cuh"
#include "cuda/common/indexing.cuh"
#include "cuda/mma/splits.h"
#include "cuda/mma/strided.h"

namespace darter::cuda {
namespace {

constexpr int kSide = 16;  // Of a warp's fragments. Every side of a tile is a multiple of it.
constexpr int kWarps = kThreads / kWarp, kMostColumns = 64, kSharedBytes = 48 << 10;

// A matrix as lines in shared memory. Its first axis is the outer one of a factor, or the result's rows.
struct Lines {
  Tensor tensor;
  bool turned;            // Whether the lines run along the first axis.
  int strides[2];         // In the tensor.
  int bytes, pitch;       // In shared memory. The pitch lets eight lines meet in no bank.
  int count;              // Of the lines that are moved.
  int width;              // The elements that a thread moves at once.
  Divisor pieces;         // Of that width, in a line.
  int shared_strides[2];  // In bytes.
};

struct Arguments {
  Lines left, right, result;
  Indexer<3> products;
  int rows, columns, depth;
  int tile_rows, tile_columns, chunk, split_depth, split_stride, slices;
  Divisor column_tiles, row_tiles, splits, row_warps;
  bool backwards;
};

// A piece's place in shared memory and in the tensor, and whether it is part of the matrix.
struct Piece {
  int offset, index;
  bool real;

  __device__ __forceinline__ Piece(const Lines& lines, int number, int2 left) {
    const int along = lines.pieces.peel(number) * lines.width;
    const int first = lines.turned ? along : number, second = lines.turned ? number : along;
    offset = first * lines.shared_strides[0] + second * lines.shared_strides[1];
    real = number < lines.count && first < left.x && second < left.y;
    index = real ? first * lines.strides[0] + second * lines.strides[1] : 0;
  }
};

// `left` is how much of the matrix there is from `corner` on. The rest becomes zeros.
template <DType kType>
__device__ __forceinline__ void fill(const Lines& lines, std::byte* shared, int corner, int2 left) {
  constexpr int kSize = kType == DType::f32 ? 4 : 2, kInFlight = kType == DType::f32 ? 3 : 4;
  const int count = lines.count * lines.pieces.value(), bytes = lines.width * kSize;
  if (lines.tensor.dtype == kType && bytes >= 4) {
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x); i < count; i += kThreads) {
      const Piece piece(lines, i, left);
      const uint32_t to = ptx::shared_address(shared) + piece.offset;
      const void* from = moved(static_cast<const char*>(lines.tensor.data), corner + piece.index, kSize);
      if (bytes == ptx::kPiece) {
        ptx::copy_async(to, from, piece.real ? ptx::kPiece : 0);
      } else {
        bytes == 8 ? ptx::copy_async_small<8>(to, from, piece.real)
                   : ptx::copy_async_small<4>(to, from, piece.real);
      }
    }
    return;
  }
#pragma unroll 1
  for (int first = static_cast<int>(threadIdx.x); first < count; first += kInFlight * kThreads) {
    // No bits are looked at until all have been asked for.
    const DType dtype = lines.tensor.dtype;
    uint32_t bits[kInFlight] = {};
    int offsets[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const Piece piece(lines, first + i * kThreads, left);
      if (piece.real && dtype == DType::f32) bits[i] = element<uint32_t>(lines.tensor, corner + piece.index);
      if (piece.real && dtype != DType::f32) bits[i] = element<uint16_t>(lines.tensor, corner + piece.index);
      offsets[i] = piece.offset;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const float value = dtype == DType::f32   ? __uint_as_float(bits[i])
                          : dtype == DType::f16 ? unpack_pair<DType::f16>(bits[i]).x
                                                : unpack_pair<DType::bf16>(bits[i]).x;
      if (first + i * kThreads < count) store_float({shared + offsets[i], kType}, 0, value);
    }
  }
}

// Sixteen of a factor's outer axis by two pieces of its depth, as one left operand or as two right ones.
template <DType kType, bool kIsLeft>
__device__ __forceinline__ void load_fragment(uint32_t (&to)[4], const Lines& lines, const std::byte* shared,
                                              int outer, int depth) {
  const int lane = static_cast<int>(threadIdx.x % kWarp);
  const auto at = [&](int further_out, int deeper) {
    return shared + (outer + further_out) * lines.shared_strides[0] +
           (depth + deeper) * lines.shared_strides[1];
  };
  if constexpr (kType == DType::f32) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      to[i] = *reinterpret_cast<const uint32_t*>(
          at(lane / 4 + 8 * (kIsLeft ? i % 2 : i / 2), lane % 4 + 4 * (kIsLeft ? i / 2 : i % 2)));
      ptx::round_to_tf32(to[i]);
    }
  } else {
    const ptx::LaneSource source =
        kIsLeft != lines.turned ? ptx::LaneSource::left(lane) : ptx::LaneSource::right(lane);
    const uint32_t from =
        ptx::shared_address(at(0, 0)) + source.row * lines.pitch + source.piece * ptx::kPiece;
    lines.turned ? ptx::load_transposed_matrices(to, from) : ptx::load_matrices(to, from);
  }
}

// Adds up the slices' sums, which lie one after the other.
template <int kWidth>
__device__ __forceinline__ void write(const Lines& lines, const std::byte* shared, int slices, int corner,
                                      int2 left) {
  using Run = std::conditional_t<kWidth == 1, float, float4>;
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i < lines.count * lines.pieces.value(); i += kThreads) {
    const Piece piece(lines, i, left);
    if (!piece.real) continue;
    float sums[kWidth] = {};
#pragma unroll 1
    for (int slice = 0; slice < slices; ++slice) {
      Run terms[ceil_div(kWidth, 4)];
#pragma unroll
      for (int j = 0; j < ceil_div(kWidth, 4); ++j)
        terms[j] = reinterpret_cast<const Run*>(shared + slice * lines.bytes + piece.offset)[j];
#pragma unroll
      for (int j = 0; j < kWidth; ++j) sums[j] += reinterpret_cast<const float*>(terms)[j];
    }
    const int index = corner + piece.index;
    if constexpr (kWidth != 4) {
      store_floats<kWidth>(lines.tensor, index, sums);
    } else if (lines.tensor.dtype == DType::f32) {
      reinterpret_cast<float4&>(element<float>(lines.tensor, index)) = {sums[0], sums[1], sums[2], sums[3]};
    } else {
      const auto pair = [&](int j) {
        return lines.tensor.dtype == DType::f16 ? pack_pair<DType::f16>(sums[j], sums[j + 1])
                                                : pack_pair<DType::bf16>(sums[j], sums[j + 1]);
      };
      reinterpret_cast<uint2&>(element<uint16_t>(lines.tensor, index)) = {pair(0), pair(2)};
    }
  }
}

template <DType kType, int kColumns>
__device__ __forceinline__ void multiply(const Arguments& args, std::byte* shared) {
  constexpr int kStep = kType == DType::f32 ? 8 : 16;
  int product = block_index(args.backwards), slice = static_cast<int>(threadIdx.x / kWarp);
  const int column = args.column_tiles.peel(product) * args.tile_columns;
  const int row = args.row_tiles.peel(product) * args.tile_rows;
  const int split = args.splits.peel(product);
  const int own_row = args.row_warps.peel(slice) * kSide;
  const int end = min((split + 1) * args.split_depth, args.depth);
  int corners[3];
  args.products.locate(product, corners);
  const auto corner_of = [&](const Lines& lines, int which, int first, int second) {
    return corners[which] + first * lines.strides[0] + second * lines.strides[1];
  };
  std::byte* const right = shared + args.left.bytes;
  begin_kernel();

  // Multiply.
  float sums[kColumns / 8][4] = {};
#pragma unroll 1
  for (int first = split * args.split_depth; first < end; first += args.chunk) {
    fill<kType>(args.left, shared, corner_of(args.left, 0, row, first), {args.rows - row, end - first});
    fill<kType>(args.right, right, corner_of(args.right, 1, column, first),
                {args.columns - column, end - first});
    ptx::wait_for_copies();
    __syncthreads();
    const int depth = slice < args.slices ? min(args.chunk, end - first) : 0;
#pragma unroll 1
    for (int k = slice * kStep; k < depth; k += args.slices * kStep) {
      uint32_t a[4], b[4];
      load_fragment<kType, true>(a, args.left, shared, own_row, k);
#pragma unroll
      for (int j = 0; j < kColumns / kSide; ++j) {
        if (j * kSide >= args.tile_columns) break;
        load_fragment<kType, false>(b, args.right, right, j * kSide, k);
        ptx::multiply_add<kType>(sums[2 * j], a, b);
        ptx::multiply_add<kType>(sums[2 * j + 1], a, b + 2);
      }
    }
    __syncthreads();
  }

  // Store.
  const Lines& result = args.result;
  const int lane = static_cast<int>(threadIdx.x % kWarp);
  std::byte* const own = shared + slice * result.bytes + (own_row + lane / 4) * result.shared_strides[0] +
                         lane % 4 * 2 * result.shared_strides[1];
#pragma unroll
  for (int i = 0; i < kColumns / 2; ++i) {
    if (slice >= args.slices || i / 4 * 8 >= args.tile_columns) break;
    *reinterpret_cast<float*>(own + i / 2 % 2 * 8 * result.shared_strides[0] +
                              (i / 4 * 8 + i % 2) * result.shared_strides[1]) = sums[i / 4][i % 4];
  }
  __syncthreads();
  const int corner = corner_of(result, 2, row, column) + split * args.split_stride;
  const int2 left{args.rows - row, args.columns - column};
  if (result.width == kVector) return write<kVector>(result, shared, args.slices, corner, left);
  result.width == 4 ? write<4>(result, shared, args.slices, corner, left)
                    : write<1>(result, shared, args.slices, corner, left);
}

template <DType kType, int kColumns>
__global__ void __launch_bounds__(kThreads, kIsTuring                                         ? 2
                                            : kColumns == kMostColumns || kType == DType::f32 ? 3
                                                                                              : 4)
    strided_kernel(const __grid_constant__ Arguments args) {
  extern __shared__ __align__(16) std::byte shared[];
  if constexpr (ptx::can_multiply(kType)) multiply<kType, kColumns>(args, shared);
}

template <DType kType>
auto* kernel_for(int columns) {
  return columns <= kMostColumns / 2 ? strided_kernel<kType, kMostColumns / 2>
                                     : strided_kernel<kType, kMostColumns>;
}

// A batch of matrices, whose last two strides are those of Lines.
struct Matrices {
  Tensor tensor;
  Strides strides;
  int extents[2];

  void turn() {
    std::iter_swap(strides.end() - 2, strides.end() - 1);
    std::swap(extents[0], extents[1]);
  }

  // A tile of it, whose elements have `size` bytes in shared memory and move up to `widest` at once.
  // Only a factor's depth needs zeros past the matrix: what else lies there goes into sums that are dropped.
  Lines lines(const std::array<int, 2>& tile, int size, int widest, bool is_result) const {
    const int first = static_cast<int>(strides.end()[-2]), second = static_cast<int>(strides.back());
    const bool turned = first == 1 && second != 1;
    const int along = turned ? 0 : 1;
    int64_t width = (turned || second == 1) ? std::gcd(widest, extents[along]) : 1;
    width = std::gcd(width, reinterpret_cast<intptr_t>(tensor.data) / size_of(tensor.dtype));
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      if (axis != strides.size() - 2 + along) width = std::gcd(width, strides[axis]);
    }
    // The result has no stores of pairs.
    if (is_result && width == 2) width = 1;
    const int pitch = tile[along] * size + ptx::kPiece;
    const std::array moved{std::min(tile[0], extents[0]),
                           is_result ? std::min(tile[1], extents[1]) : tile[1]};
    return {tensor,
            turned,
            {first, second},
            tile[1 - along] * pitch,
            pitch,
            moved[1 - along],
            static_cast<int>(width),
            moved[along] / width,
            {turned ? size : pitch, turned ? pitch : size}};
  }
};

// The longer side of the result is its rows, so the product may be the transpose of the node's.
struct Tiling {
  DType dtype;
  bool transposed;
  int products, rows, columns, depth, tile_rows, tile_columns, chunk, split_depth;

  Tiling(const Card& card, const Site& site) : dtype(storage_type(site.node().precision)) {
    const Operand y = site.output();
    const int node_rows = static_cast<int>(y.shape().end()[-2]);
    transposed = y.channels() > node_rows;
    rows = std::max(node_rows, y.channels());
    columns = std::min(node_rows, y.channels());
    products = y.size() / rows / columns;
    depth = site.input().channels();
    const auto even_part = [](int whole, int most) {
      return round_up(ceil_div(whole, ceil_div(whole, most)), kSide);
    };
    tile_columns = even_part(columns, kMostColumns);
    tile_rows = even_part(rows, kWarps * kSide);
    while (tile_rows > 2 * kSide && tiles() < card.multiprocessors)
      tile_rows = even_part(rows, round_up(tile_rows / 2, kSide));

    // Either orientation must fit, and each pads its lines by a piece.
    const int outer = tile_rows + tile_columns;
    const int deepest =
        (kSharedBytes - outer * ptx::kPiece) / (outer * size_of(dtype) + 2 * ptx::kPiece) / kSide * kSide;
    // A second launch takes about as long as two chunks.
    const int chunks = ceil_div(depth, deepest);
    const int splits =
        y.is_rows() && chunks > 3 ? std::clamp(4 * card.multiprocessors / tiles(), 1, chunks) : 1;
    split_depth = round_up(ceil_div(depth, splits), kSide);
    chunk = even_part(split_depth, deepest);
  }

  int tiles() const { return products * ceil_div(rows, tile_rows) * ceil_div(columns, tile_columns); }
  int splits() const { return ceil_div(depth, split_depth); }
};

void enqueue(const Site& site, const Tiling& tiling, const Addresses& addresses, cudaStream_t stream) {
  const Operand y = site.output();
  const auto matrices_of = [&](const Operand& operand) {
    const int last = static_cast<int>(operand.shape().size()) - 1;
    Matrices matrices{operand.at(addresses), {}, {operand.extent(last - 1), operand.extent(last)}};
    for (int axis = 0; axis <= last; ++axis) matrices.strides.push_back(operand.stride(axis));
    return matrices;
  };
  Matrices left = matrices_of(site.input(0)), right = matrices_of(site.input(1)), result = matrices_of(y);
  auto* const partial = reinterpret_cast<float*>(addresses.scratch());
  if (tiling.splits() > 1) {
    result.tensor = floats_at(partial);
    int64_t stride = y.size();
    for (size_t axis = 0; axis < y.shape().size(); ++axis) result.strides[axis] = stride /= y.shape()[axis];
  }
  right.turn();
  if (tiling.transposed) {
    std::swap(left, right);
    result.turn();
  }

  const auto factor_lines = [&](const Matrices& factor, int outer) {
    const int size = size_of(tiling.dtype);
    return factor.lines({outer, tiling.chunk}, size,
                        factor.tensor.dtype == tiling.dtype ? ptx::kPiece / size : 1, false);
  };
  const auto leading = [](const auto& all) { return Shape(all.begin(), all.end() - 2); };
  const int row_warps = tiling.tile_rows / kSide;
  const Arguments args{
      factor_lines(left, tiling.tile_rows),
      factor_lines(right, tiling.tile_columns),
      result.lines({tiling.tile_rows, tiling.tile_columns}, sizeof(float), kVector, true),
      {leading(y.shape()), {leading(left.strides), leading(right.strides), leading(result.strides)}},
      tiling.rows,
      tiling.columns,
      tiling.depth,
      tiling.tile_rows,
      tiling.tile_columns,
      tiling.chunk,
      tiling.split_depth,
      y.size(),
      std::min(kWarps / row_warps, ceil_div(tiling.chunk, 2 * kSide)),
      ceil_div(tiling.columns, tiling.tile_columns),
      ceil_div(tiling.rows, tiling.tile_rows),
      tiling.splits(),
      row_warps,
      site.backwards()};
  const int shared_bytes = std::max(args.left.bytes + args.right.bytes, args.slices * args.result.bytes);
  launch(
      tiling.dtype == DType::f16    ? kernel_for<DType::f16>(tiling.tile_columns)
      : tiling.dtype == DType::bf16 ? kernel_for<DType::bf16>(tiling.tile_columns)
                                    : kernel_for<DType::f32>(tiling.tile_columns),
      {static_cast<unsigned>(tiling.tiles() * tiling.splits()), kThreads, static_cast<size_t>(shared_bytes)},
      stream, args);
  if (tiling.splits() == 1) return;
  launch_add_splits(partial, tiling.splits(), y.size() / y.channels(), y.channels(),
                    {.y = y.at(addresses), .y_pitch = y.pitch()}, y.has_aligned_rows(), stream);
}

}  // namespace

Candidate strided_matmul(const Card& card, const Site& site) {
  const Tiling tiling(card, site);
  const bool is_split = tiling.splits() > 1;
  const auto bind = [tiling, node = site.index()](Binder& binder) -> Launcher {
    const Site bound(binder, node);
    for (const ir::ValueId input : bound.node().inputs) binder.use(input);
    return
        [=](const Addresses& addresses, cudaStream_t stream) { enqueue(bound, tiling, addresses, stream); };
  };
  return {{{site.index()},
           is_split ? "mma_strided_split" : "mma_strided",
           is_split ? sizeof(float) * tiling.splits() * site.output().size() : 0},
          bind};
}

}  // namespace darter::cuda
