#include "cuda/common/conv.h"

#include <algorithm>

#include "base/f8.h"
#include "cuda/common/weights.h"

namespace darter::cuda {

using ir::Conv;

ConvSite ConvSite::reading_through(int node) const {
  ConvSite result = *this;
  result.lead_ = node;
  return result;
}

Clips ConvSite::clips() const {
  const auto* op = lead_ < 0 ? nullptr : layout().graph.nodes[lead_].as<ir::Frames>();
  if (op == nullptr) return {};
  const Operand x = Site(layout(), lead_).input();
  return {op->window, op->count, x.extent(1), x.channels()};
}

std::optional<Scaling> ConvSite::scaling() const {
  return lead_ < 0 ? std::nullopt : Scaling::at({layout(), lead_});
}

std::optional<Site> ConvSite::norm() const {
  return lead_ >= 0 && layout().graph.nodes[lead_].as<ir::Norm>() ? std::optional(Site(layout(), lead_))
                                                                  : std::nullopt;
}

Operand ConvSite::source() const {
  const std::optional<Scaling> scaled = scaling();
  return scaled ? scaled->image() : lead_ >= 0 ? Site(layout(), lead_).input() : input();
}

ImageView ConvSite::in() const {
  const Operand x = source();
  if (clips().frames == 0) return {sizes_.n, sizes_.h, sizes_.w, sizes_.c, x.pitch()};
  return {int64_t{x.extent(0)} * x.extent(1), x.extent(2), x.extent(3), x.channels(), x.pitch()};
}

Epilogue ConvSite::epilogue(bool with_residual) const {
  Epilogue epilogue = Epilogue::of(op().activation, with_residual ? op().residual : ir::Residual::none);
  const std::optional<Conv::Integer>& integer = op().integer;
  if (!integer) return epilogue;
  epilogue.residual_grid = integer->residual;
  epilogue.y_per_step = integer->y ? 1 / integer->y.step : 0;
  epilogue.y_zero = integer->y.zero;
  const float highest = epilogue.high * epilogue.y_per_step;
  epilogue.saturates = epilogue.only_clamps() &&
                       (integer->y.is_f8() ? epilogue.low == 0 && highest >= kLargestF8
                                           : epilogue.y_zero == 0 && epilogue.low <= 0 && highest > 254.5F);
  return epilogue;
}

bool ConvSite::epilogue_has_vectors() const {
  return output().has_vectors() && (residual() < 0 || input(Conv::kResidual).has_vectors());
}

bool ConvSite::epilogue_is_aligned() const {
  return output().has_aligned_rows() && (residual() < 0 || input(Conv::kResidual).has_aligned_rows());
}

BoundEpilogue::BoundEpilogue(Binder& binder, const ConvSite& conv)
    : BoundEpilogue(binder, conv, float_constant(binder, conv.bias()), conv.residual()) {}

BoundEpilogue::BoundEpilogue(Binder& binder, const ConvSite& conv, plan::Buffer bias, ir::ValueId residual)
    : conv_(conv), bias_(std::move(bias)), residual_(residual) {
  if (residual_ >= 0) binder.use(residual_);
  if (conv.op().integer) scale_ = float_constant(binder, conv.scale());
}

Epilogue BoundEpilogue::at(const Addresses& addresses) const {
  Epilogue epilogue = conv_.epilogue(residual_ >= 0);
  epilogue.y = conv_.output().at(addresses);
  epilogue.y_pitch = conv_.output().pitch();
  epilogue.bias = as<float>(bias_);
  epilogue.scale = as<float>(scale_);
  if (residual_ >= 0) {
    const Operand residual(conv_.layout(), residual_);
    epilogue.residual = residual.at(addresses);
    epilogue.residual_pitch = residual.pitch();
  }
  return epilogue;
}

int conv_that_adds(const ConvSite& first) {
  const ir::ValueId result = first.output().id();
  const int reader = first.layout().sole_reader(result);
  if (reader < 0 || first.op().activation.fn != ir::Fn::identity || first.residual() >= 0 ||
      first.op().groups > 1 || first.output().dtype() == DType::u8 ||
      first.layout().graph.nodes[reader].as<Conv>() == nullptr) {
    return -1;
  }
  const ConvSite next(first.layout(), reader);
  const Conv& op = next.op();
  const bool adds = op.residual == ir::Residual::before ||
                    (op.residual == ir::Residual::after && op.activation.fn == ir::Fn::identity);
  return adds && next.residual() == result && next.input().id() != result && op.groups == 1 &&
                 next.storage() == first.storage()
             ? reader
             : -1;
}

int next_pointwise(const ConvSite& conv) {
  const plan::Layout& layout = conv.layout();
  const Operand result = conv.output();
  const auto sees_it = [&](ir::ValueId id) { return result.shares_buffer_with({layout, id}); };
  for (int index = conv.index() + 1; index < layout.graph.nodes.size(); ++index) {
    const ir::Node& node = layout.graph.nodes[index];
    if (std::ranges::none_of(node.inputs, sees_it)) continue;
    const auto* op = node.as<Conv>();
    // A chain asks for the later one's residual long before it stores this result.
    const bool follows = op != nullptr && op->window.is_pointwise() &&
                         node.precision == conv.node().precision && node.inputs[Conv::kX] == result.id() &&
                         std::ranges::count_if(node.inputs, sees_it) == 1;
    return follows ? index : -1;
  }
  return -1;
}

bool is_depthwise(const ir::Graph& graph, const ir::Node& node) {
  const auto* op = node.as<Conv>();
  return op != nullptr && op->groups > 1 && graph.shape(node.inputs[Conv::kX]).back() == op->groups &&
         graph.shape(node.outputs[0]).back() == op->groups;
}

}  // namespace darter::cuda
