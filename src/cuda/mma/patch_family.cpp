// Offers the patch kernel for the convolutions that kMmaConv laid out.
#include <algorithm>
#include <limits>

#include "base/format.h"
#include "cuda/common/weights.h"
#include "cuda/mma/conv.h"
#include "cuda/mma/order.h"
#include "cuda/mma/patch.h"

namespace darter::cuda {
namespace {

// The max-pool that the kernel can take in, or -1.
int find_pool(const Start& start, const ConvSite& conv, int filters) {
  const int reader = start.layout.sole_reader(conv.output().id());
  if (reader < 0 || start.taken[reader] || conv.residual() >= 0 || filters % kVector != 0) return -1;
  const Site site(start.layout, reader);
  const auto* pool = site.node().as<ir::Pool>();
  if (pool == nullptr || pool->kind != ir::Pool::Kind::max) return -1;
  const ir::Window& window = pool->window;
  const auto fits = [&](int axis) {
    return window.size[axis] <= 3 && window.stride[axis] == 2 && window.dilation[axis] == 1 &&
           window.size[axis] > std::max({1, window.pad_begin[axis], window.pad_end[axis]});
  };
  const Operand y = site.output();
  return fits(0) && fits(1) && y.dtype() == conv.storage() && y.is_rows() && y.has_vectors() ? reader : -1;
}

int filter_groups(const MmaShape& conv) { return round_up(conv.filters, 64) / kOrderedFilters; }

// `rows` is [K, taps * padded channels of a bundle]. See MmaPatchWeights.
Array pack_fragments(const Array& rows, const MmaPatchShape& shape, int run) {
  const MmaShape& conv = shape.conv;
  const int groups = filter_groups(conv), slices = shape.slices(), per_piece = shape.piece_elements();
  const int padded = shape.cell_pieces() * per_piece, cell_channels = padded / shape.cell_pixels();
  const int per_word = per_piece / 4;
  // Where each of a filter's weights lies from its first, which is the same for all filters.
  std::vector<int> places(static_cast<size_t>(slices) * 8 * per_word);
  for (int k = 0; k < places.size(); ++k) {
    const int word = k / per_word;
    places[k] = (word / 8 * 2 * kWarp + word % 4) * per_piece + word / 4 % 2 * per_word + k % per_word;
  }
  const Array packed =
      Array::full(DType::f32, {int64_t{conv.products} * groups, slices, 2, kWarp, per_piece}, 0);
  float* const to = packed.values<float>().data();
  for (int64_t index = 0; index < packed.shape()[0] * kOrderedFilters; ++index) {
    const int64_t group = index / kOrderedFilters;
    const auto own = static_cast<int>(index % (int64_t{groups} * kOrderedFilters)),
               column = own % kOrderedFilters;
    const int filter = run == 16 ? filter_at<16>(own) : filter_at(own);
    if (filter >= conv.filters) continue;
    const float* from =
        &rows.values<const float>()[(group / groups * conv.filters + filter) * rows.shape()[1]];
    float* const start = to + ((group * slices * 2 + column / 16) * kWarp + column % 8 * 4) * per_piece +
                         column / 8 % 2 * 2 * per_word;
    for (int tap = 0; tap < conv.window.size[0] * conv.window.size[1]; ++tap, from += padded) {
      const int first = tap / conv.window.size[1] * shape.window_cells() * padded +
                        tap % conv.window.size[1] * cell_channels;
      for (int channel = 0; channel < conv.channels; ++channel)
        start[places[first + channel]] = from[channel];
    }
  }
  return packed.to(conv.dtype == DType::u8 ? DType::i8 : conv.dtype);
}

// `nodes` are the Conv, any pool, and any rounding of that.
Launcher bind_patch(Binder& binder, const std::vector<int>& nodes, const MmaPatchShape& shape,
                    const MmaPatchTiling& tiling) {
  const ConvSite conv(binder, nodes.front());
  const Site last(binder, nodes.back());
  const Operand x = conv.input(), y = last.output();
  binder.use(x.id());
  const BoundEpilogue epilogue(binder, conv);
  const int run = run_of(shape.conv.dtype, kMmaPatchTiles[tiling.tile].filters);
  const plan::Buffer weights =
      derived_weights(binder, conv, text("mma patch {} {}", shape.cell_pixels(), run),
                      [&] { return pack_fragments(bundled_weights(conv), shape, run); });
  const plan::Buffer starts = starting_sums(binder, conv);
  // A pointwise layer is one row of pixels, whatever the rank of x.
  const std::array strides = conv.window().is_pointwise()
                                 ? std::array{0, 0, x.pitch(), 1}
                                 : std::array{x.stride(0), x.stride(1), x.stride(2), x.stride(3)};
  const auto rounding = nodes.size() > 2 ? bind_rounding(binder, match_quantising(last).value()) : nullptr;
  const bool aligned = shape.pooled() || (conv.epilogue_is_aligned() &&
                                          (shape.conv.products == 1 || shape.conv.filters % kVector == 0));
  return [=](const Addresses& addresses, cudaStream_t stream) {
    MmaPatchOperands operands{
        x.at(addresses),        strides,         {weights.get(), filter_groups(shape.conv)},
        epilogue.at(addresses), aligned,         conv.backwards(),
        conv.x_zero(),          as<int>(starts), rounding ? rounding() : Rounding{}};
    operands.epilogue.y = y.at(addresses);
    operands.epilogue.y_pitch = y.pitch();
    launch_mma_patch(shape, tiling, operands, stream);
  };
}

}  // namespace

void offer_mma_patches(const Start& start, const MmaShape& product, Candidates& candidates) {
  // What a pool of its own costs, as a share of the convolution before it and as a launch.
  constexpr double kPoolShare = 0.3, kPoolMicroseconds = 2;
  const ConvSite conv(start.site());
  const Operand x = conv.input();
  MmaPatchShape shape{product, {}, product.result_height, product.result_width};
  shape.conv.channels = x.channels() / product.products;
  const bool is_integer = product.dtype == DType::u8;
  shape.gathered = x.dtype() != product.dtype || !(is_integer || x.has_vectors()) ||
                   shape.conv.channels % shape.piece_elements() != 0;
  const ir::Window& window = product.window;
  const int reach = std::max({window.stride[0], window.stride[1], window.dilation[0], window.dilation[1]});
  if (product.dtype == DType::f32 || (is_integer && shape.gathered) ||
      (x.dtype() != DType::f32 && x.dtype() != product.dtype) ||
      (window.size[0] * window.size[1] == 1 && !shape.gathered) || shape.slices() > kMmaPatchMostSlices ||
      reach > 32 || (window.is_pointwise() && !x.is_rows())) {
    return;
  }
  const auto offer = [&](const std::vector<int>& nodes, const std::string& suffix, double bound) {
    for (const MmaPatchTiling& tiling : MmaPatchTiling::all_for(start.card, shape)) {
      const double microseconds = tiling.microseconds(start.card, shape);
      candidates.push_back({{nodes, tiling.name() + suffix},
                            [=](Binder& binder) { return bind_patch(binder, nodes, shape, tiling); },
                            microseconds,
                            microseconds < bound});
    }
  };
  offer({start.node}, is_integer ? "+int8" : "", std::numeric_limits<double>::infinity());
  const int pool = find_pool(start, conv, product.filters);
  if (pool < 0) return;
  const Site site(start.layout, pool);
  shape.pool = site.op<ir::Pool>().window;
  shape.result_height = site.output().extent(1);
  shape.result_width = site.output().extent(2);
  const double apart =
      std::ranges::min(candidates, {}, &Candidate::microseconds).microseconds * (1 + kPoolShare) +
      kPoolMicroseconds;
  const int rounding = rounding_after(start, pool);
  rounding < 0 ? offer({start.node, pool}, "+pool", apart)
               : offer({start.node, pool, rounding}, "+pool+quantise", apart);
}

}  // namespace darter::cuda
