// A plug-in's operator, which queues its own kernels. They do not start early, so they need no
// wait_for_inputs().
#include "ir/custom.h"

#include "cuda/choice/families.h"
#include "cuda/common/site.h"

namespace darter::cuda {
namespace {

ir::CustomCall::Device device_of(const Card& card) { return {true, card.multiprocessors}; }

ir::CustomCall::Plan plan_of(const Card& card, const ir::Graph& graph, const ir::Node& node) {
  return node.as<ir::Custom>()->call->plan(device_of(card), graph, node);
}

// The widest copy that a tile kernel makes.
constexpr int kAlignment = 16;

plan::Demand input(const Card& card, const ir::Graph& graph, const ir::Node& node, int index) {
  return {plan::Demand::Form::dense, kAlignment, plan_of(card, graph, node).input_types[index]};
}

plan::Demand output(const Card& card, const ir::Graph& graph, const ir::Node& node, int index) {
  return {plan::Demand::Form::dense, kAlignment, plan_of(card, graph, node).outputs[index].dtype};
}

Candidate offer(const Start& start) {
  const int index = start.node;
  const ir::Node& node = start.layout.graph.nodes[index];
  const auto custom = node.as<ir::Custom>()->call;
  const ir::CustomCall::Device device = device_of(start.card);
  const abi::Call prepared = custom->prepare(device, start.layout.graph, node);
  const auto launch = [=](const Addresses& addresses, cudaStream_t stream) {
    abi::Call call = prepared;
    for (size_t i = 0; i < node.inputs.size(); ++i) call.inputs[i].data = addresses.of(node.inputs[i]);
    for (size_t i = 0; i < node.outputs.size(); ++i) call.outputs[i].data = addresses.of(node.outputs[i]);
    call.scratch = addresses.scratch();
    call.queue = stream;
    custom->run(device, call);
  };
  const auto bind = [launch, inputs = node.inputs](Binder& binder) -> Launcher {
    for (const ir::ValueId id : inputs) binder.use(id);
    return launch;
  };
  return {{{index}, custom->name(), static_cast<size_t>(prepared.scratch_bytes)}, bind};
}

}  // namespace

const Family kCustom{only<offer>, takes_every<ir::Custom>, input, output};

}  // namespace darter::cuda
