// The tiles and splits of the depth that can run a product, and what each would cost.
#include <cmath>

#include "base/format.h"
#include "cuda/mma/gemm.h"

namespace darter::cuda {

MmaShape MmaShape::first_term() const {
  MmaShape term = *this;
  term.shortcut = {};
  return term;
}

MmaShape MmaShape::second_term() const {
  return {dtype,        products,          images,  shortcut.height, shortcut.width, result_height,
          result_width, shortcut.channels, filters, shortcut.window};
}

double MmaShape::bytes() const {
  const double inputs = static_cast<double>(height) * width * channels +
                        static_cast<double>(shortcut.height) * shortcut.width * shortcut.channels;
  return (images * inputs + static_cast<double>(pixels() * (has_residual ? 2 : 1) + depth()) * filters) *
         products * size_of(dtype);
}

std::vector<MmaTiling> MmaTiling::all_for(const Card& card, const MmaShape& shape) {
  std::vector<MmaTiling> tilings;
  for (int tile = 0; tile < kMmaTiles.size(); ++tile) {
    const MmaTile size = kMmaTiles[tile];
    if (!size.takes(shape.dtype) || (size.is_large() && card.is_turing())) continue;
    const int bytes = size.stage_bytes() * (card.is_turing() ? 2 : size.stages);
    const int blocks = std::min(size.blocks, card.blocks_with(bytes));
    if (blocks == 0) continue;
    for (const int splits : {1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32}) {
      const MmaTiling tiling{tile, splits, bytes, blocks * card.multiprocessors};
      // Two terms of integers have different units, so one job must take both.
      if (splits > 1 && shape.dtype == DType::u8 && shape.shortcut.channels > 0) break;
      // Splits are for filling the card, and each must have a step to take.
      if (splits > 1 && tiling.jobs(shape) > 4 * tiling.most_blocks) break;
      if ((splits - 1) * ceil_div(shape.steps(), splits) < shape.steps()) tilings.push_back(tiling);
    }
  }
  return tilings;
}

int64_t MmaTiling::jobs(const MmaShape& shape) const {
  const MmaTile size = kMmaTiles[tile];
  return ceil_div(shape.pixels(), size.pixels) * ceil_div(shape.filters, size.filters) * shape.products *
         splits;
}

double MmaTiling::microseconds(const Card& card, const MmaShape& shape) const {
  const Rates::Mma& rates = card.rates.mma;
  const MmaTile size = kMmaTiles[tile];
  const int steps = ceil_div(shape.steps(), splits), sums = size.pixels * size.filters;
  double job = sums * rates.result_us, lone_job = rates.lone_result_us * sums / size.threads();
  if (size.is_sliced()) {
    job += steps * rates.sliced_step_us + rates.sliced_job_us;
    lone_job += steps * rates.lone_sliced_step_us + rates.lone_sliced_job_us;
  } else {
    job +=
        steps * (sums * rates.step_sum_us + (size.pixels + size.filters) * rates.step_row_us) + rates.job_us;
    lone_job += steps * (rates.lone_step_us + rates.lone_load_us / (size.stages - 1) +
                         sums * rates.lone_step_sum_us) +
                rates.lone_job_us + (size.is_large() && shape.has_residual ? rates.late_residual_us : 0);
  }
  const double partial_sums = static_cast<double>(scratch_bytes(shape)) / sizeof(float);
  return rates.launch_us +
         slowest_of(static_cast<double>(ceil_div(jobs(shape), card.multiprocessors)) * job,
                    static_cast<double>(ceil_div(jobs(shape), most_blocks)) * lone_job,
                    shape.bytes() / card.memory_bytes_per_us * rates.memory_factor) +
         (splits > 1 ? rates.second_launch_us + partial_sums * rates.partial_sum_us : 0);
}

double slowest_of(double throughput, double latency, double memory) {
  return std::pow(std::pow(throughput, 4) + std::pow(latency, 4) + std::pow(memory, 4), 0.25);
}

std::string MmaTiling::name() const {
  return text("mma_{}{}x{}{}", kMmaTiles[tile].is_sliced() ? "sliced_" : "", kMmaTiles[tile].pixels,
              kMmaTiles[tile].filters, splits > 1 ? text("_split{}", splits) : "");
}

size_t MmaTiling::scratch_bytes(const MmaShape& shape) const {
  return splits > 1 ? sizeof(float) * splits * shape.products * shape.pixels() * shape.filters : 0;
}

}  // namespace darter::cuda
