// The sum of two convolutions as one product, whose depth is the first one's and then the shortcut's.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/format.h"
#include "cuda/common/weights.h"
#include "cuda/mma/conv.h"

namespace darter::cuda {
namespace {

// The most that a filter's integer sum can be.
double largest_sum(FilterReader& filters, int filter) {
  const std::span<const float> weights = filters.floats(filter);
  return UINT8_MAX * std::transform_reduce(weights.begin(), weights.end(), 0.0, std::plus(),
                                           [](float weight) { return std::abs(weight); });
}

// What takes each filter's integer sum into the shortcut's units. There are none unless every sum then stays
// within 32 bits, and no result moves by more than an eighth of its step.
std::vector<float> ratios_of(const ConvSite& conv, const ConvSite& shortcut, const ir::Grid& result) {
  const std::vector<float> scales = conv.scale().floats(), units = shortcut.scale().floats();
  FilterReader first(conv), second(shortcut);
  std::vector<float> ratios;
  for (int filter = 0; filter < scales.size(); ++filter) {
    const double largest = largest_sum(first, filter), room = 0x1p31 - largest_sum(second, filter);
    const float ratio = scales[filter] / units[filter];
    if (largest * std::abs(ratio) < room &&
        (ratio == std::rint(ratio) || 4 * std::abs(units[filter]) <= result.step)) {
      ratios.push_back(ratio);
    } else if (8 * largest * std::abs(scales[filter]) <= result.step) {
      ratios.push_back(0);  // Training leaves some filters dead, with any scale.
    } else {
      return {};
    }
  }
  return ratios;
}

// `last` is the one of the two that has the epilogue.
bool can_follow(const ConvSite& conv, const ConvSite& shortcut, const ConvSite& last) {
  const auto is_unpadded_point = [](const ir::Window& window) {
    return window == ir::Window{.stride = window.stride, .dilation = window.dilation};
  };
  // A window over few channels gains more from the patch kernel than the sum would save.
  if (!is_unpadded_point(shortcut.window()) || (!is_unpadded_point(conv.window()) && conv.sizes().c < 64))
    return false;
  const std::optional<ir::Conv::Integer>& integer = last.op().integer;
  return !integer || !ratios_of(conv, shortcut, integer->y).empty();
}

}  // namespace

std::vector<MmaConv> MmaConv::all_for(const Card& card, const ConvSite& earlier, const ConvSite& later) {
  const bool is_swapped = !can_follow(earlier, later, later);
  const ConvSite &conv = is_swapped ? later : earlier, &shortcut = is_swapped ? earlier : later;
  if (is_swapped && !can_follow(conv, shortcut, later)) return {};
  MmaShape shape = product_of(conv);
  MmaShape second = product_of(shortcut);
  // A pointwise term is one row of pixels, which must be cut into the other's images.
  const auto cut = [](MmaShape& row, const MmaShape& other) {
    if (!row.window.is_pointwise()) return;
    row.images = other.images;
    row.height = row.result_height = other.result_height;
    row.width = row.result_width = other.result_width;
  };
  cut(shape, second);
  cut(second, shape);
  shape.shortcut = {second.height, second.width, second.channels, second.window};
  shape.has_residual = false;
  std::vector<MmaConv> all;
  for (const MmaTiling& tiling : MmaTiling::all_for(card, shape))
    all.push_back({conv.index(), shortcut.index(), shape, tiling});
  return all;
}

MmaConv::Bound MmaConv::bind_with_shortcut(Binder& binder) const {
  const ConvSite site(binder, node_), shortcut(binder, shortcut_);
  const ConvSite& last = node_ > shortcut_ ? site : shortcut;
  binder.use(shortcut.input().id());
  const BoundEpilogue epilogue(binder, last, summed_bias(binder, site, shortcut), -1);
  const auto side_by_side = [&] {
    const Array both = Array::full(DType::f32, {shape_.filters, shape_.depth()}, 0);
    FilterReader first(site), second(shortcut);
    for (int filter = 0; filter < shape_.filters; ++filter) {
      const std::span<float> row = both.values<float>().subspan(filter * shape_.depth(), shape_.depth());
      std::ranges::copy(first.floats(filter), row.begin());
      std::ranges::copy_backward(second.floats(filter), row.end());
    }
    return in_steps(both, shape_);
  };
  const std::vector sources{site.weights(), site.scale(), shortcut.weights(), shortcut.scale()};
  const plan::Buffer weights =
      derived_constant(binder, text("mma shortcut {}", name_of(shape_.dtype)), sources, side_by_side);
  plan::Buffer units, ratios;
  if (shape_.dtype == DType::u8) {
    units = float_constant(binder, shortcut.scale());
    const ir::Grid result = last.op().integer.value().y;
    ratios = derived_constant(binder, text("ratios {}", result.step), sources,
                              [&] { return Array::of({shape_.filters}, ratios_of(site, shortcut, result)); });
  }
  const plan::Buffer starts = starting_sums(binder, site), shortcut_starts = starting_sums(binder, shortcut);
  return [=, shape = shape_, tiling = tiling_, aligned = last.output().has_aligned_rows()](
             const Addresses& addresses, const Source& source, cudaStream_t stream) {
    MmaOperands operands{.x = source.x,
                         .x_pitch = source.pitch,
                         .weights = weights.get(),
                         .epilogue = epilogue.at(addresses),
                         .aligned_epilogue = aligned,
                         .scratch = source.scratch,
                         .backwards = source.backwards,
                         .shortcut = shortcut.input().at(addresses).data,
                         .shortcut_pitch = shortcut.input().pitch(),
                         .x_zero = site.x_zero(),
                         .starts = as<int>(starts),
                         .ratios = as<float>(ratios),
                         .shortcut_starts = as<int>(shortcut_starts)};
    operands.epilogue.scale = as<float>(units);
    launch_mma_gemm(shape, tiling, operands, stream);
  };
}

}  // namespace darter::cuda
