#include "cuda/common/conv.h"

#include "cuda/common/weights.h"

namespace darter::cuda {

using ir::Conv;

bool ConvSite::epilogue_has_vectors() const {
  return output().has_vectors() && (residual() < 0 || input(Conv::kResidual).has_vectors());
}

BoundEpilogue::BoundEpilogue(Binder& binder, const ConvSite& conv)
    : BoundEpilogue(binder, conv, float_constant(binder, conv.bias()), conv.residual()) {}

BoundEpilogue::BoundEpilogue(Binder& binder, const ConvSite& conv, plan::Buffer bias, ir::ValueId residual)
    : conv_(conv), bias_(std::move(bias)), residual_(residual) {
  if (residual_ >= 0) binder.use(residual_);
}

Epilogue BoundEpilogue::at(const Addresses& addresses) const {
  Epilogue epilogue =
      Epilogue::of(conv_.op().activation, residual_ >= 0 ? conv_.op().residual : ir::Residual::none);
  epilogue.y = conv_.output().at(addresses);
  epilogue.y_pitch = conv_.output().pitch();
  epilogue.bias = as<float>(bias_);
  if (residual_ >= 0) {
    const Operand residual(conv_.layout(), residual_);
    epilogue.residual = residual.at(addresses);
    epilogue.residual_pitch = residual.pitch();
  }
  return epilogue;
}

bool is_depthwise(const ir::Graph& graph, const ir::Node& node) {
  const auto* op = node.as<Conv>();
  return op != nullptr && op->groups > 1 && graph.shape(node.inputs[Conv::kX]).back() == op->groups &&
         graph.shape(node.outputs[0]).back() == op->groups;
}

}  // namespace darter::cuda
