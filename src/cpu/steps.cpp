// Finds the nodes that run better together, and prepares each step.
#include "cpu/steps.h"

#include "base/format.h"
#include "cpu/conv/layer.h"

namespace darter::cpu {
namespace {

Operation prepare_alone(Preparation& preparation, const ir::Node& node) {
  return std::visit(
      [&](const auto& op) -> Operation {
        if constexpr (requires { prepare(preparation, node, op); }) {
          return prepare(preparation, node, op);
        } else {
          fail("internal error: the planner left a {} to the CPU", ir::name_of(node.op));
        }
      },
      node.op);
}

class Fuser {
 public:
  explicit Fuser(Preparation& preparation)
      : context_(preparation), nodes_(preparation.graph().nodes), taken_(nodes_.size()) {}

  std::vector<PreparedStep> steps() {
    std::vector<PreparedStep> result;
    for (int index = 0; index < nodes_.size(); ++index) {
      if (taken_[index]) continue;
      PreparedStep step = gated_convolution(index);
      if (step.nodes.empty()) step = separable_block(index);
      if (step.nodes.empty()) step = sibling_copies(index);
      if (step.nodes.empty()) step = {{index}, prepare_alone(context_, nodes_[index])};
      for (const int node : step.nodes) taken_[node] = true;
      result.push_back(std::move(step));
    }
    std::vector<PreparedStep> by_last_node(nodes_.size());
    for (PreparedStep& step : result) by_last_node[step.nodes.back()] = std::move(step);
    std::erase_if(by_last_node, [](const PreparedStep& step) { return step.nodes.empty(); });
    return by_last_node;
  }

 private:
  // The Conv that alone reads the node's result, as its image and as nothing else. Otherwise -1.
  int next_convolution(int index) const {
    const ir::ValueId result = nodes_[index].outputs[0];
    const int reader = context_.layout.sole_reader(result);
    if (reader < 0 || taken_[reader] || !nodes_[reader].as<ir::Conv>()) return -1;
    const std::vector<ir::ValueId>& inputs = nodes_[reader].inputs;
    return inputs[ir::Conv::kX] == result && std::count(inputs.begin(), inputs.end(), result) == 1 ? reader
                                                                                                   : -1;
  }

  bool is_pointwise(int index) const {
    const ir::Conv* conv = index < 0 ? nullptr : nodes_[index].as<ir::Conv>();
    return conv && conv->window.is_pointwise() && conv->groups == 1;
  }

  bool is_sliding(int index) const {
    const ir::Conv* conv = index < 0 ? nullptr : nodes_[index].as<ir::Conv>();
    return conv && !conv->window.is_pointwise() && suits_depthwise(context_, Layer(context_, nodes_[index]));
  }

  bool is_dense_f32(ir::ValueId id) const {
    return context_.graph().dtype(id) == DType::f32 && is_dense(context_.shape(id), context_.strides(id));
  }

  // Whether the very next node takes the means of this one's image. Were they its only use, the image would
  // get no memory.
  bool is_squeezed(int index) const {
    if (index + 1 == nodes_.size()) return false;
    const ir::ValueId image = nodes_[index].outputs[0];
    const ir::Node& next = nodes_[index + 1];
    const ir::Reduce* reduce = next.as<ir::Reduce>();
    return reduce && reduce->kind == ir::Reduce::Kind::mean && reduce->first == 1 && reduce->last == 2 &&
           next.inputs[0] == image && context_.shape(image).size() == 4 &&
           context_.layout.sole_reader(image) < 0;
  }

  // Squeeze-and-excite ends by scaling each channel of each image. The next layer does that as it reads.
  PreparedStep gated_convolution(int index) {
    const ir::Node& node = nodes_[index];
    const ir::Map* map = node.as<ir::Map>();
    if (!map || map->links.size() != 1 || map->links[0].fn != ir::Fn::mul) return {};
    const int reader = next_convolution(index);
    const Shape& shape = context_.shape(node.outputs[0]);
    if (!is_pointwise(reader) || shape.size() != 4 || map->dtype != DType::f32) return {};
    ir::ValueId image = node.inputs[0];
    ir::ValueId gate = node.inputs[map->links[0].y];
    if (context_.shape(image) != shape) std::swap(image, gate);
    if (context_.shape(image) != shape || context_.shape(gate) != Shape{shape[0], 1, 1, shape[3]}) return {};
    if (!is_dense_f32(image) || !is_dense_f32(gate)) return {};
    Layer layer(context_, nodes_[reader]);
    layer.gate_input({image, shape[3]}, gate, shape[0]);
    return {{index, reader}, prepare_direct(context_, layer)};
  }

  // A depthwise layer with the pointwise ones before and after it, or with the means of its result.
  PreparedStep separable_block(int index) {
    if (!nodes_[index].as<ir::Conv>()) return {};
    const bool expands = is_pointwise(index) && nodes_[index].as<ir::Conv>()->residual == ir::Residual::none;
    const int middle = expands ? next_convolution(index) : index;
    if (!is_sliding(middle)) return {};

    PreparedStep step{{middle}};
    SeparableBlock block{.depthwise = Layer(context_, nodes_[middle])};
    if (expands) {
      block.expand.emplace(context_, nodes_[index]);
      step.nodes.insert(step.nodes.begin(), index);
    }
    const int last = next_convolution(middle);
    if (is_pointwise(last) && suits_projection(context_, block, Layer(context_, nodes_[last]))) {
      block.project.emplace(context_, nodes_[last]);
      step.nodes.push_back(last);
    } else if (is_squeezed(middle)) {
      block.means = nodes_[middle + 1].outputs[0];
      step.nodes.push_back(middle + 1);
    }
    step.operation = prepare_separable(context_, block);
    return step;
  }

  bool is_copy(int index) const {
    const ir::Map* map = nodes_[index].as<ir::Map>();
    return map && map->links.empty();
  }

  const plan::Placement& placement(ir::ValueId id) const { return context_.layout.placements[id]; }

  bool lie_alike(ir::ValueId a, ir::ValueId b) const {
    return context_.graph().values[a].type == context_.graph().values[b].type &&
           placement(a).root == placement(b).root && placement(a).strides == placement(b).strides;
  }

  // Slices of one tensor that are joined into another, as in a spelled-out SpaceToDepth, share cache lines
  // on both sides. Copied one after the other, each would fetch them again.
  PreparedStep sibling_copies(int index) const {
    if (!is_copy(index)) return {};
    const ir::ValueId from = nodes_[index].inputs[0];
    const ir::ValueId to = nodes_[index].outputs[0];
    if (placement(from).root == placement(to).root) return {};
    PreparedStep step{{index}};
    for (int next = index + 1; next < nodes_.size() && is_copy(next); ++next) {
      if (!lie_alike(from, nodes_[next].inputs[0]) || !lie_alike(to, nodes_[next].outputs[0])) break;
      step.nodes.push_back(next);
    }
    if (step.nodes.size() == 1) return {};
    step.operation =
        prepare_interleaved_copies(context_, std::span(nodes_).subspan(index, step.nodes.size()));
    return step;
  }

  Preparation& context_;
  const std::vector<ir::Node>& nodes_;
  std::vector<bool> taken_;
};

}  // namespace

std::vector<PreparedStep> prepare_steps(Preparation& preparation) { return Fuser(preparation).steps(); }

}  // namespace darter::cpu
