// The tiles and splits of the depth that can run a product, and what each would cost.
#include "base/format.h"
#include "cuda/mma/gemm.h"

namespace darter::cuda {

std::vector<MmaTiling> MmaTiling::all_for(const MmaShape& shape) {
  std::vector<MmaTiling> tilings;
  for (int tile = 0; tile < kMmaTiles.size(); ++tile) {
    for (const int splits : {1, 2, 3, 4, 6, 8, 12, 16, 24, 32}) {
      // Every split must have a step to take.
      if ((splits - 1) * ceil_div(shape.steps(), splits) < shape.steps()) tilings.push_back({tile, splits});
    }
  }
  return tilings;
}

double MmaTiling::microseconds(const Card& card, const MmaShape& shape) const {
  const Rates::Mma& rates = card.rates.mma;
  const MmaTile size = kMmaTiles[tile];
  const int64_t blocks =
      ceil_div(shape.pixels(), size.pixels) * ceil_div(shape.filters, size.filters) * shape.products * splits;
  const double block = ceil_div(shape.steps(), splits) * (size.pixels + size.filters) * rates.step_row_us +
                       size.pixels * size.filters * rates.sum_us + rates.block_us;
  const double turns = static_cast<double>(ceil_div(blocks, card.multiprocessors)) + rates.idle_blocks;
  const double partial_sums = static_cast<double>(scratch_bytes(shape)) / sizeof(float);
  return rates.launch_us + turns * block * (tile == 0 ? rates.largest_tile_factor : 1) +
         (splits > 1 ? rates.second_launch_us + partial_sums * rates.partial_sum_us : 0);
}

std::string MmaTiling::name() const {
  return text("mma_{}x{}{}", kMmaTiles[tile].pixels, kMmaTiles[tile].filters,
              splits > 1 ? text("_split{}", splits) : "");
}

size_t MmaTiling::scratch_bytes(const MmaShape& shape) const {
  return splits > 1 ? sizeof(float) * splits * shape.products * shape.pixels() * shape.filters : 0;
}

}  // namespace darter::cuda
