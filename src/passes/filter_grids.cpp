#include "passes/filter_grids.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/f8.h"

namespace darter::passes {
namespace {

// Most steps that are tried are wrong, and the first few weights show it.
bool divide_exactly(std::span<const float> filter, float step, int8_t* to, float most = INT8_MAX) {
  const float per_step = 1 / step;
  int misses = 0;
  for (size_t first = 0, end = 0; first < filter.size() && misses == 0; first = end) {
    end = std::min(8 * first + 4, filter.size());
    for (size_t i = first; i < end; ++i) {
      const float steps = filter[i] * per_step, shifted = steps + 0x1.8p23F;
      misses += static_cast<int>(!(std::abs(steps - (shifted - 0x1.8p23F)) < 1e-3F)) +
                static_cast<int>(steps > most + 0.5F);
      to[i] = static_cast<int8_t>(std::bit_cast<int32_t>(shifted));
    }
  }
  return misses == 0;
}

// With one zero point for a tensor of u8, the filters with its extreme weights reach beyond i8. If this is
// such a filter, it is rounded again, to steps of up to twice the size.
bool narrow_to_i8(std::span<const float> filter, float largest, int8_t* to) {
  for (int count = -INT8_MIN; count <= UINT8_MAX; ++count) {
    if (!divide_exactly(filter, largest / static_cast<float>(count), to, UINT8_MAX)) continue;
    // Each error is handed on, so that the filter keeps its sum, which an input's mean or zero point
    // multiplies.
    float error = 0;
    for (const float weight : filter) {
      const float wanted = weight / largest * INT8_MAX + error;
      const float steps = std::clamp<float>(std::round(wanted), -INT8_MAX, INT8_MAX);
      error = wanted - steps;
      *to++ = static_cast<int8_t>(steps);
    }
    return true;
  }
  return false;
}

// These two write the filter's bytes and give its step, or give zero.
float step_in_i8(std::span<const float> filter, float largest, std::span<int8_t> to, int64_t& may_narrow) {
  int count = -INT8_MIN;
  while (count > 0 && !divide_exactly(filter, largest / static_cast<float>(count), to.data())) --count;
  if (count == 0) {
    if (--may_narrow < 0 || !narrow_to_i8(filter, largest, to.data())) return 0;
    count = INT8_MAX;
  }
  // Weights of seven bits also lie on the grid of half their step, but as they are they suit faster kernels.
  if (count % 2 == 0 && std::ranges::all_of(to, [](int8_t weight) { return weight % 2 == 0; })) {
    for (int8_t& weight : to) weight /= 2;
    count /= 2;
  }
  return largest / static_cast<float>(count);
}

// Doubling keeps 8-bit floats exact, so the largest weight can be taken to be one of the eight largest.
float step_in_f8(std::span<const float> filter, float largest, std::span<int8_t> to) {
  for (uint8_t top = to_f8(kLargestF8); from_f8(top) > kLargestF8 / 2; --top) {
    const float per_step = from_f8(top) / largest;
    int8_t* next = to.data();
    const auto is_exact = [&](float weight) {
      const uint8_t byte = to_f8(weight * per_step);
      *next++ = static_cast<int8_t>(byte);
      return std::abs(from_f8(byte) - weight * per_step) <= 2e-3F * std::abs(weight * per_step);
    };
    if (std::ranges::all_of(filter, is_exact)) return 1 / per_step;
  }
  return 0;
}

}  // namespace

ByteFilters find_bytes(const Array& weights, bool f8) {
  const int64_t filters = weights.shape()[0], depth = weights.size() / filters;
  ByteFilters found{{DType::i8, weights.shape()}, {DType::f32, {filters}}};
  // Filters that lie side by side in memory share its cache lines, so several are gathered at once.
  constexpr int64_t kAtOnce = 16;
  std::vector<float> gathered(kAtOnce * depth), across(gathered.size());
  const bool transposed = weights.strides()[0] == 1 && weights.shape()[3] == depth;
  // So few add little to the noise that the weights have already.
  int64_t may_narrow = filters / 8;
  for (int64_t k = 0; k < filters; ++k) {
    if (k % kAtOnce == 0) {
      Array some = weights.rows(k, std::min(k + kAtOnce, filters));
      if (const int64_t count = some.shape()[0]; transposed) {
        some.view({depth, count}, {some.strides()[3], 1}).copy_to(DType::f32, across.data());
        some = Array::borrow(DType::f32, {depth, count}, across.data(), nullptr)
                   .view({count, depth}, {1, count});
      }
      some.copy_to(DType::f32, gathered.data());
    }
    const std::span<const float> filter = std::span(gathered).subspan(k % kAtOnce * depth, depth);
    // Magnitudes are in the order of their bits, which vectors can compare.
    int32_t bits = 0;
    for (const float weight : filter) bits = std::max(bits, std::bit_cast<int32_t>(weight) & INT32_MAX);
    auto largest = std::bit_cast<float>(bits);
    if (largest == 0) largest = 1;
    const std::span<int8_t> bytes = found.weights.values<int8_t>().subspan(k * depth, depth);
    const float step =
        f8 ? step_in_f8(filter, largest, bytes) : step_in_i8(filter, largest, bytes, may_narrow);
    if (step == 0) return {};
    found.steps.values<float>()[k] = step;
  }
  return found;
}

}  // namespace darter::passes
