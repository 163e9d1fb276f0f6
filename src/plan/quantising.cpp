#include "plan/quantising.h"

namespace darter::plan {
namespace {

ir::Grid grid_of(const ir::Link& link) { return {link.a, static_cast<int>(link.b)}; }

// How many rows of dense factors there are: one, or one for each image. Zero if they are anything else.
int64_t factor_rows(const Layout& layout, ir::ValueId factors, const Shape& shape) {
  const Shape own = broadcast_shapes(layout.graph.shape(factors), Shape(shape.size(), 1));
  const int64_t rows = element_count(own) / shape.back();
  const Array& constant = layout.graph.constant(factors);
  const bool fits = layout.graph.dtype(factors) == DType::f32 && own.back() == shape.back() &&
                    (rows == 1 || rows == own[0]) &&
                    is_dense(layout.graph.shape(factors),
                             constant ? constant.strides() : layout.placements[factors].strides);
  return fits ? rows : 0;
}

}  // namespace

std::optional<Quantising> match_quantising(const Layout& layout, const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  const Shape& shape = layout.graph.shape(node.outputs[0]);
  if (map == nullptr || map->links.empty() || map->links.size() > 2 ||
      map->links.back().fn != ir::Fn::quantise || map->links.back().swapped ||
      layout.graph.dtype(node.outputs[0]) != DType::u8 || shape.empty()) {
    return std::nullopt;
  }
  Quantising found{.x = node.inputs[0], .to = grid_of(map->links.back())};
  const ir::Link& first = map->links[0];
  if (first.fn == ir::Fn::dequantise && !first.swapped) {
    found.from = grid_of(first);
  } else if (first.fn == ir::Fn::mul) {
    found.factors = node.inputs[first.y];
    if (layout.graph.shape(found.x) != shape) std::swap(found.x, found.factors);
    found.images = factor_rows(layout, found.factors, shape);
  } else if (map->links.size() > 1) {
    return std::nullopt;
  }
  const DType type = layout.graph.dtype(found.x);
  const bool fits = found.images > 0 && layout.graph.shape(found.x) == shape &&
                    !layout.graph.constant(found.x) &&
                    (found.from ? type == DType::u8 : is_float(type) && type != DType::f64);
  return fits ? std::optional(found) : std::nullopt;
}

}  // namespace darter::plan
