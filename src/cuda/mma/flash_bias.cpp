#include "cuda/mma/flash_bias.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/format.h"
#include "cuda/common/weights.h"

namespace darter::cuda {
namespace {

constexpr int kQueries = 16;

Array pack(const Array& bias, int queries, int keys) {
  const Shape shape{bias.shape()[0], bias.shape()[1], queries, keys};
  const std::vector<float> values =
      bias.view(shape, broadcast_strides(bias.shape(), bias.strides(), shape)).floats();
  Array packed(DType::f32, {shape[0] * shape[1], round_up(queries, kQueries), round_up(keys, kFlashKeys)});
  float* to = packed.values<float>().data();
  for (int64_t head = 0; head < packed.shape()[0]; ++head) {
    for (int top = 0; top < queries; top += kQueries) {
      for (int i = 0; i < packed.shape()[2] * kQueries; ++i) {
        const int lane = i / 4 % kWarp;
        const int query = std::min(top + lane / 4 + i % 4 / 2 * 8, queries - 1);
        const int key = i / (4 * kWarp) * 8 + lane % 4 * 2 + i % 2;
        const float value = key < keys ? values[(head * queries + query) * keys + key]
                                       : -std::numeric_limits<float>::infinity();
        // A mask of the lowest finite number must stay finite.
        *to++ = (std::isinf(value) ? value : std::max(value, -1e38F)) * std::numbers::log2e_v<float>;
      }
    }
  }
  return packed;
}

}  // namespace

BoundBias::BoundBias(Binder& binder, const Site& attention) {
  using ir::Attention;
  if (!attention.has_input(Attention::kBias)) return;
  const Operand bias = attention.input(Attention::kBias);
  const int queries = attention.input(Attention::kQuery).extent(1),
            keys = attention.input(Attention::kKey).extent(1);
  // A bias that repeats along the queries would grow by their number.
  if (!bias.constant() || bias.stride(2) == 0) return;
  const Shape stored{bias.stride(0) == 0 ? 1 : bias.extent(0), bias.stride(1) == 0 ? 1 : bias.extent(1),
                     queries, bias.extent(3)};
  const Array source = bias.constant().view(stored, bias.constant().strides());
  buffer = derived_constant(binder, text("flash bias {}", keys), {source},
                            [&] { return pack(source, queries, keys); });
  const int turns = ceil_div(keys, kFlashKeys), tiles = ceil_div(queries, kQueries) * turns;
  packed = {as<float>(buffer), stored[0], static_cast<int>(stored[1]) * tiles, stored[1] > 1 ? tiles : 0,
            turns};
}

}  // namespace darter::cuda
