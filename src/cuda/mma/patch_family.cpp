// Offers the patch kernel for the convolutions that kMmaConv laid out.
#include <algorithm>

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
Array pack_fragments(const Array& rows, const MmaPatchShape& shape) {
  const MmaShape& conv = shape.conv;
  const int groups = filter_groups(conv), slices = shape.slices(), padded = shape.cell_pieces() * kVector;
  const int cell_channels = padded / shape.cell_pixels();
  const Array packed =
      Array::full(DType::f32, {int64_t{conv.products} * groups, slices, 2, kWarp, kVector}, 0);
  const float* from = rows.values<const float>().data();
  float* const to = packed.values<float>().data();
  for (int64_t row = 0; row < rows.shape()[0]; ++row) {
    const int filter = static_cast<int>(row % conv.filters);
    const int64_t group = row / conv.filters * groups + filter / kOrderedFilters;
    const int column = filter_at(filter % kOrderedFilters);  // That order is its own inverse.
    for (int tap = 0; tap < conv.window.size[0] * conv.window.size[1]; ++tap, from += padded) {
      const int first = tap / conv.window.size[1] * shape.window_cells() * padded +
                        tap % conv.window.size[1] * cell_channels;
      for (int channel = 0; channel < conv.channels; ++channel) {
        const int k = first + channel;
        const int lane = column % 8 * 4 + k % 8 / 2, element = column / 8 % 2 * 4 + k / 8 % 2 * 2 + k % 2;
        to[(((group * slices + k / 16) * 2 + column / 16) * kWarp + lane) * kVector + element] =
            from[channel];
      }
    }
  }
  return packed.to(conv.dtype);
}

Launcher bind_patch(Binder& binder, int node, int pool, const MmaPatchShape& shape,
                    const MmaPatchTiling& tiling) {
  const ConvSite conv(binder, node);
  const Operand x = conv.input(), y = Site(binder, std::max(node, pool)).output();
  binder.use(x.id());
  const BoundEpilogue epilogue(binder, conv);
  const plan::Buffer weights = derived_weights(binder, conv, text("mma patch {}", shape.cell_pixels()),
                                               [&] { return pack_fragments(bundled_weights(conv), shape); });
  // A pointwise layer is one row of pixels, whatever the rank of x.
  const std::array strides = conv.window().is_pointwise()
                                 ? std::array{0, 0, x.pitch(), 1}
                                 : std::array{x.stride(0), x.stride(1), x.stride(2), x.stride(3)};
  const bool aligned = pool >= 0 || (conv.epilogue_is_aligned() &&
                                     (shape.conv.products == 1 || shape.conv.filters % kVector == 0));
  return [=](const Addresses& addresses, cudaStream_t stream) {
    MmaPatchOperands operands{x.at(addresses),        strides, {weights.get(), filter_groups(shape.conv)},
                              epilogue.at(addresses), aligned, conv.backwards()};
    operands.epilogue.y = y.at(addresses);
    operands.epilogue.y_pitch = y.pitch();
    launch_mma_patch(shape, tiling, operands, stream);
  };
}

}  // namespace

void offer_mma_patches(const Start& start, const MmaShape& product, Candidates& candidates) {
  // More channels make a patch too large for a second block to hide its loading.
  constexpr int kMostChannels = 128;
  // What a pool of its own costs, as a share of the convolution before it and as a launch.
  constexpr double kPoolShare = 0.3, kPoolMicroseconds = 2;
  const ConvSite conv(start.site());
  const Operand x = conv.input();
  MmaPatchShape shape{product, {}, product.result_height, product.result_width};
  shape.conv.channels = x.channels() / product.products;
  shape.gathered = x.dtype() != product.dtype || !x.has_vectors() || shape.conv.channels % kVector != 0;
  const ir::Window& window = product.window;
  const int reach = std::max({window.stride[0], window.stride[1], window.dilation[0], window.dilation[1]});
  if (!is_short_float(product.dtype) || (x.dtype() != DType::f32 && x.dtype() != product.dtype) ||
      (window.size[0] * window.size[1] == 1 && !shape.gathered) || shape.conv.channels > kMostChannels ||
      shape.slices() > kMmaPatchMostSlices || reach > 32 || (window.is_pointwise() && !x.is_rows())) {
    return;
  }
  const auto offer = [&](int pool, double bound) {
    for (const MmaPatchTiling& tiling : MmaPatchTiling::all_for(start.card, shape)) {
      const double microseconds = tiling.microseconds(start.card, shape);
      candidates.push_back(
          {pool < 0 ? plan::Step{{start.node}, tiling.name()}
                    : plan::Step{{start.node, pool}, tiling.name() + "+pool"},
           [=, node = start.node](Binder& binder) { return bind_patch(binder, node, pool, shape, tiling); },
           microseconds, pool < 0 || microseconds < bound});
    }
  };
  offer(-1, 0);
  const int pool = find_pool(start, conv, product.filters);
  if (pool < 0) return;
  const Site site(start.layout, pool);
  shape.pool = site.op<ir::Pool>().window;
  shape.result_height = site.output().extent(1);
  shape.result_width = site.output().extent(2);
  offer(pool, std::ranges::min(candidates, {}, &Candidate::microseconds).microseconds * (1 + kPoolShare) +
                  kPoolMicroseconds);
}

}  // namespace darter::cuda
