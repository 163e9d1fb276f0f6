// The rectangles into which the patch kernel can cut a result, and what each would cost.
#include <optional>

#include "base/format.h"
#include "cuda/mma/patch.h"

namespace darter::cuda {
namespace {

constexpr int kBankPieces = 8;

int span_of(int results, int stride, int size, int dilation) {
  return (results - 1) * stride + (size - 1) * dilation + 1;
}

MmaPatchTiling tiling_of(const MmaPatchShape& shape, int tile, int rows, int columns) {
  const ir::Window& window = shape.conv.window;
  MmaPatchTiling tiling{tile, rows, columns, span_of(rows, shape.pool.stride[0], shape.pool.size[0], 1),
                        span_of(columns, shape.pool.stride[1], shape.pool.size[1], 1)};
  tiling.patch_rows = span_of(tiling.conv_rows, window.stride[0], window.size[0], window.dilation[0]);
  tiling.patch_columns =
      span_of(tiling.conv_columns, shape.cell_stride(), shape.window_cells(), window.dilation[1]);
  tiling.phase_columns = ceil_div(tiling.patch_columns, shape.cell_stride());
  // ldmatrix reads eight neighbouring results at once. An odd pitch puts them in different banks, and a row
  // should start in the bank in which the one above would have gone on.
  tiling.cell_pitch = shape.cell_pieces() | 1;
  const int least = tiling.phase_columns * shape.cell_stride() * tiling.cell_pitch;
  tiling.row_pitch = least;
  for (int pitch = least + kBankPieces - 1; pitch >= least; --pitch) {
    if ((pitch * window.stride[0] - tiling.conv_columns * tiling.cell_pitch) % kBankPieces == 0)
      tiling.row_pitch = pitch;
  }
  const MmaPatchTile size = kMmaPatchTiles[tile];
  // What passes between the warps at the end.
  const int64_t staged = size.sliced      ? (kMmaPatchWarps - 1) * size.pixels * size.filters * 4
                         : shape.pooled() ? size.pixels * (size.filters + kVector) * 2
                                          : 0;
  tiling.shared_bytes = static_cast<int>(std::clamp(
      int64_t{tiling.patch_rows} * tiling.row_pitch * 16 + size.ring_bytes(), staged, int64_t{1} << 30));
  return tiling;
}

bool suits(const Card& card, const MmaPatchShape& shape, const MmaPatchTile& size) {
  // More channels make a patch too large for a second block to hide its loading.
  constexpr int kMostPieces = 16;
  if (!size.sliced) return shape.cell_pieces() <= kMostPieces;
  return !card.is_turing() && is_short_float(shape.conv.dtype) && !shape.gathered && !shape.pooled();
}

}  // namespace

std::vector<MmaPatchTiling> MmaPatchTiling::all_for(const Card& card, const MmaPatchShape& shape) {
  constexpr int kWidest = 64;
  std::vector<MmaPatchTiling> tilings;
  for (int tile = 0; tile < kMmaPatchTiles.size(); ++tile) {
    const MmaPatchTile size = kMmaPatchTiles[tile];
    if (!suits(card, shape, size)) continue;
    std::optional<MmaPatchTiling> best;
    int64_t least = 0;
    const int widest = shape.result_height == 1 ? size.pixels : kWidest;
    for (int columns = std::min(widest, shape.result_width); columns > 0; --columns) {
      const int room = size.pixels / span_of(columns, shape.pool.stride[1], shape.pool.size[1], 1);
      if (room < shape.pool.size[0]) continue;
      const int most_rows = (room - shape.pool.size[0]) / shape.pool.stride[0] + 1;
      const int rows = ceil_div(shape.result_height, ceil_div(shape.result_height, most_rows));
      const MmaPatchTiling tiling = tiling_of(shape, tile, rows, columns);
      if (card.blocks_with(tiling.shared_bytes) == 0) continue;
      // A row of the patch costs about as much as two more cells, for the sectors that it only half uses.
      const int64_t cost =
          tiling.blocks(shape) * (2 * size.pixels + tiling.patch_rows * (tiling.patch_columns + 2));
      if (best && cost >= least) continue;
      best = tiling;
      least = cost;
    }
    if (best) tilings.push_back(*best);
  }
  return tilings;
}

int64_t MmaPatchTiling::blocks(const MmaPatchShape& shape) const {
  return int64_t{shape.conv.images} * shape.conv.products * ceil_div(shape.result_height, result_rows) *
         ceil_div(shape.result_width, result_columns) *
         ceil_div(shape.conv.filters, kMmaPatchTiles[tile].filters);
}

double MmaPatchTiling::microseconds(const Card& card, const MmaPatchShape& shape) const {
  const Rates::MmaPatch& rates = card.rates.mma_patch;
  const MmaPatchTile size = kMmaPatchTiles[tile];
  const int sums = size.pixels * size.filters, pieces = patch_rows * patch_columns * shape.cell_pieces();
  double block = pieces * (size.sliced      ? rates.sliced_piece_us
                           : shape.gathered ? rates.gathered_piece_us
                                            : rates.piece_us);
  double lone_block = pieces * rates.lone_piece_us;
  if (size.sliced) {
    const double slice = size.pixels * rates.sliced_pixel_us + size.filters * rates.sliced_filter_us;
    block += shape.slices() * slice + sums * rates.sliced_result_us + rates.sliced_block_us;
    lone_block += shape.slices() * slice * rates.lone_sliced_factor + sums * rates.lone_sliced_result_us +
                  rates.lone_sliced_block_us;
  } else {
    const int warp_rows = size.pixels / kMmaPatchWarps + size.filters;
    block += shape.slices() * (sums * rates.slice_sum_us + warp_rows * rates.slice_row_us) +
             sums * rates.result_us + rates.block_us;
    lone_block +=
        shape.slices() * (rates.lone_slice_us + sums * rates.lone_slice_sum_us) + rates.lone_block_us;
  }
  const int at_once = std::min(size.blocks, card.blocks_with(shared_bytes)) * card.multiprocessors;
  return rates.launch_us +
         slowest_of(static_cast<double>(ceil_div(blocks(shape), card.multiprocessors)) * block,
                    static_cast<double>(ceil_div(blocks(shape), at_once)) * lone_block,
                    shape.conv.bytes() / card.memory_bytes_per_us * rates.memory_factor);
}

std::string MmaPatchTiling::name() const {
  const MmaPatchTile size = kMmaPatchTiles[tile];
  return text("mma_{}patch_{}x{}", size.sliced ? "sliced_" : "", size.pixels, size.filters);
}

}  // namespace darter::cuda
