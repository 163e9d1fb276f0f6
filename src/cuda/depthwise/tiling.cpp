#include "cuda/depthwise/tiling.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"

namespace darter::cuda {
namespace {

// The kernel's static shared memory, and the driver's.
constexpr int kReservedBytes = 2048;

// Instructions that the block's busiest warp issues.
double instructions(const Rates::Depthwise& rates, const DepthwiseTiling& tiling) {
  const auto turns = [](int items, int at_once) { return static_cast<double>(ceil_div(items, at_once)); };
  const int taps = tiling.size * tiling.size;
  const int loads = tiling.size * ((kStrip - 1) * tiling.stride + tiling.size);
  const double strips = turns(tiling.rows * tiling.strips, 2 * kDepthwiseThreads / kWarp);
  const double convolution =
      taps + strips * (2 * kStrip * taps + rates.strip_load_instructions * loads + rates.strip_instructions);
  if (tiling.input_steps == 0) {
    return rates.block_instructions +
           rates.halo_piece_instructions *
               turns(4 * tiling.halo_rows() * tiling.halo_columns(), kDepthwiseThreads) +
           convolution;
  }
  const double expansion =
      turns(tiling.input_pixels, kDepthwiseThreads) *
      (rates.expansion_instructions + rates.expansion_step_instructions * tiling.input_steps);
  return rates.expanding_block_instructions +
         rates.input_piece_instructions *
             turns(2 * tiling.input_steps * tiling.input_pixels, kDepthwiseThreads) +
         tiling.chunks * (rates.chunk_instructions + expansion + convolution);
}

}  // namespace

// Each scheduler runs one warp of every resident block. A warp by itself leaves gaps, which further blocks
// fill.
double microseconds_of(const Card& card, const DepthwiseSizes& sizes, const DepthwiseTiling& tiling) {
  const Rates::Depthwise& rates = card.rates.depthwise;
  const int64_t blocks = int64_t{sizes.images} * ceil_div(sizes.result_height, tiling.rows) *
                         ceil_div(sizes.result_width, tiling.strips * kStrip) *
                         ceil_div(ceil_div(sizes.channels, kChunk), tiling.chunks);
  const auto each = static_cast<double>(ceil_div(blocks, card.multiprocessors));
  const int room = std::min(depthwise_blocks(tiling.size),
                            card.shared_bytes_per_block / (tiling.shared_bytes() + kReservedBytes));
  const double resident = std::min<double>(each, room);
  const double work = instructions(rates, tiling) * rates.instruction_us;
  return rates.launch_us +
         (each / resident + rates.tail_waves) *
             std::hypot(rates.latency_us + rates.lone_warp_factor * work, (resident - 1) * work);
}

std::string name_of(const DepthwiseTiling& tiling) {
  return text("depthwise_{}x{}x{}", tiling.rows, tiling.strips, tiling.chunks);
}

std::vector<DepthwiseTiling> depthwise_tilings(const Card& card, const DepthwiseSizes& sizes, int size,
                                               int stride, bool expands) {
  const int most_bytes = std::min(96 << 10, card.shared_bytes_per_block - kReservedBytes);
  const int most_chunks = expands ? ceil_div(sizes.channels, kChunk) : 1;
  std::vector<DepthwiseTiling> tilings;
  for (const int rows : {2, 4, 7, 8, 10, 12, 14, 16, 20, 28}) {
    for (const int strips : {1, 2, 3, 4}) {
      for (const int chunks : {1, 2, 3, 4, 5, 6, 9, 12, 18}) {
        DepthwiseTiling tiling{size,   stride, rows,
                               strips, chunks, expands ? ceil_div(sizes.input_channels, 16) : 0};
        tiling.input_pixels =
            std::min(tiling.halo_rows(), sizes.height) * std::min(tiling.halo_columns(), sizes.width);
        if (chunks <= most_chunks && tiling.shared_bytes() <= most_bytes) tilings.push_back(tiling);
      }
    }
  }
  return tilings;
}

}  // namespace darter::cuda
