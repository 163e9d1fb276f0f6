// Finds the nodes that run better together, and prepares each step.
#include "cpu/steps.h"

#include "base/format.h"
#include "cpu/conv/tiles.h"
#include "cpu/quantising.h"
#include "ir/integer.h"
#include "plan/mobile_block.h"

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
      : preparation_(preparation), nodes_(preparation.graph().nodes), taken_(nodes_.size()) {}

  std::vector<PreparedStep> steps() {
    std::vector<PreparedStep> result;
    for (int index = 0; index < nodes_.size(); ++index) {
      if (taken_[index]) continue;
      PreparedStep step = gated_convolution(index);
      if (step.nodes.empty()) step = preactivated_convolution(index);
      if (step.nodes.empty()) step = convolution_of_frames(index);
      if (step.nodes.empty()) step = first_integer_layer(index);
      if (step.nodes.empty()) step = quantised_result(index);
      if (step.nodes.empty()) step = separable_block(index);
      if (step.nodes.empty()) step = sibling_copies(index);
      if (step.nodes.empty()) step = {{index}, prepare_alone(preparation_, nodes_[index])};
      for (const int node : step.nodes) taken_[node] = true;
      result.push_back(std::move(step));
    }
    std::vector<PreparedStep> by_last_node(nodes_.size());
    for (PreparedStep& step : result) by_last_node[step.nodes.back()] = std::move(step);
    std::erase_if(by_last_node, [](const PreparedStep& step) { return step.nodes.empty(); });
    return by_last_node;
  }

 private:
  bool is_dense_f32(ir::ValueId id) const {
    return preparation_.graph().dtype(id) == DType::f32 &&
           is_dense(preparation_.shape(id), preparation_.strides(id));
  }

  bool reads_only_as_image(int conv, ir::ValueId id) const {
    return nodes_[conv].inputs[ir::Conv::kX] == id && std::ranges::count(nodes_[conv].inputs, id) == 1;
  }

  // Whether the kernel can take the block's means. Were they the image's only use, it would get no memory.
  bool takes_means(const plan::MobileBlock& block) const {
    const ir::ValueId image = nodes_[block.depthwise].outputs[0];
    return block.mean == block.depthwise + 1 && nodes_[block.mean].as<ir::Reduce>() &&
           nodes_[block.mean].inputs[0] == image && preparation_.layout.sole_reader(image) < 0;
  }

  // Squeeze-and-excite ends by scaling each channel of each image. The next layer does that as it reads.
  PreparedStep gated_convolution(int index) {
    const std::optional<plan::ChannelScaling> scaling =
        plan::match_channel_scaling(preparation_.layout, index, taken_);
    if (!scaling || scaling->projection < 0 || nodes_[index].as<ir::Map>()->dtype != DType::f32 ||
        !is_dense_f32(scaling->image) || !is_dense_f32(scaling->factors))
      return {};
    const Shape& shape = preparation_.shape(scaling->image);
    Layer layer(preparation_, nodes_[scaling->projection]);
    layer.gate_input({scaling->image, shape[3]}, scaling->factors, shape[0]);
    return {{index, scaling->projection}, prepare_layer(preparation_, layer)};
  }

  // The constant's value for each of an image's channels, if it varies along no other axis.
  std::optional<std::vector<float>> by_channel(ir::ValueId id, int64_t channels) const {
    const Array& constant = preparation_.graph().constant(id);
    if (!constant) return std::nullopt;
    if (constant.size() == 1) return std::vector<float>(channels, constant.floats()[0]);
    if (constant.size() != channels || constant.shape().back() != channels) return std::nullopt;
    return constant.floats();
  }

  // DenseNets and pre-activation ResNets put a BatchNorm and an activation before a layer, which applies them
  // as it reads.
  PreparedStep preactivated_convolution(int index) {
    const ir::Node& node = nodes_[index];
    const ir::Map* map = node.as<ir::Map>();
    if (map == nullptr || map->integer || map->dtype != DType::f32 || map->links.size() != 3 ||
        map->links[0].fn != ir::Fn::mul || map->links[1].fn != ir::Fn::add ||
        !ir::is_activation(map->links[2].fn) || map->links[2].swapped)
      return {};
    const int reader = plan::pointwise_reader(preparation_.layout, index, taken_);
    const ir::ValueId image = node.inputs[0];
    const Shape& shape = preparation_.shape(image);
    if (reader < 0 || shape != preparation_.shape(node.outputs[0]) ||
        preparation_.graph().dtype(image) != DType::f32)
      return {};
    const int64_t channels = shape.back(), pitch = preparation_.row_pitch(image);
    const auto factors = by_channel(node.inputs[map->links[0].y], channels);
    const auto offsets = by_channel(node.inputs[map->links[1].y], channels);
    if (pitch == 0 || !factors || !offsets) return {};
    const ir::Link& last = map->links[2];
    Layer layer(preparation_, nodes_[reader]);
    layer.shift_input({image, pitch}, {*factors, *offsets, {last.fn, last.a, last.b}});
    return {{index, reader}, prepare_layer(preparation_, layer)};
  }

  // Winograd's transform of the input copies it anyway, so it gathers the frames of a 3-D convolution too.
  PreparedStep convolution_of_frames(int index) {
    const ir::Frames* op = nodes_[index].as<ir::Frames>();
    if (op == nullptr) return {};
    const ir::ValueId clips = nodes_[index].inputs[0], images = nodes_[index].outputs[0];
    const int reader = preparation_.layout.sole_reader(images);
    const ir::Conv* conv = reader < 0 || taken_[reader] ? nullptr : nodes_[reader].as<ir::Conv>();
    // Fewer channels would leave the transform's vectors mostly empty.
    if (conv == nullptr || conv->groups != 1 || conv->integer || !reads_only_as_image(reader, images) ||
        preparation_.shape(clips).back() < preparation_.machine.kernels.lanes)
      return {};
    Layer layer(preparation_, nodes_[reader]);
    const std::optional<Tiles> tiles = choose_tiles(preparation_, layer);
    if (!tiles) return {};
    layer.read_frames(preparation_.rows(clips), {*op, preparation_.shape(clips)[1]});
    return {{index, reader}, prepare_winograd(preparation_, layer, *tiles)};
  }

  // Its few channels usually come as planes, which the layer interleaves and quantises in one go.
  PreparedStep first_integer_layer(int index) {
    const std::optional<Quantising> map = match_quantising(preparation_, nodes_[index]);
    if (!map || map->from || map->images > 1) return {};
    const ir::ValueId steps = nodes_[index].outputs[0];
    const int reader = preparation_.layout.sole_reader(steps);
    const ir::Conv* conv = reader < 0 ? nullptr : nodes_[reader].as<ir::Conv>();
    if (conv == nullptr || conv->window.is_pointwise() || conv->groups != 1 ||
        preparation_.shape(steps).back() > ir::kFewChannels || !reads_only_as_image(reader, steps)) {
      return {};
    }
    Layer layer(preparation_, nodes_[reader]);
    layer.quantise_input(preparation_, map->x, map->factors, map->to);
    return {{index, reader}, prepare_direct(preparation_, layer)};
  }

  // A Norm, or a layer in 8 bits whose channels are evened out, writes the u8 for the next layer itself.
  PreparedStep quantised_result(int index) {
    const ir::Node& node = nodes_[index];
    const ir::Conv* conv = node.as<ir::Conv>();
    if (!node.as<ir::Norm>() && !(conv && conv->integer)) return {};
    const std::optional<QuantisingReader> reader = match_quantising_reader(preparation_, node);
    if (!reader) return {};
    if (!conv) return {{index, reader->node}, prepare_quantising_norm(preparation_, node, *reader)};
    Layer layer(preparation_, node);
    layer.quantise_result(reader->y, reader->factors, reader->to);
    return {{index, reader->node}, prepare_layer(preparation_, layer)};
  }

  // A depthwise layer with the pointwise ones before and after it, or with the means of its result.
  PreparedStep separable_block(int index) {
    std::optional<plan::MobileBlock> fused = plan::match_mobile_block(
        preparation_.layout, index, taken_, {.reshapes = true, .integer_expansion = true});
    if (!fused) return {};
    SeparableBlock block{.depthwise = Layer(preparation_, nodes_[fused->depthwise])};
    if (!suits_depthwise(preparation_, block.depthwise)) return {};
    if (fused->expansion >= 0 && block.depthwise.filters > block.depthwise.channels) return {};
    if (fused->expansion >= 0) block.expand.emplace(preparation_, nodes_[fused->expansion]);

    const std::optional<QuantisingReader> rounding =
        match_quantising_reader(preparation_, nodes_[fused->depthwise]);
    if (rounding) {
      block.depthwise.quantise_result(rounding->y, rounding->factors, rounding->to);
      fused->projection = integer_projection(rounding->y.id);
    }
    if (fused->projection >= 0 && !fused->gate &&
        suits_projection(preparation_, block, Layer(preparation_, nodes_[fused->projection]))) {
      block.project.emplace(preparation_, nodes_[fused->projection]);
    } else if (takes_means(*fused)) {
      block.means = nodes_[fused->mean].outputs[0];
    }
    fused->gate.reset();
    if (!block.project) fused->projection = -1;
    if (block.means < 0) fused->mean = -1;
    std::vector<int> nodes = fused->nodes();
    if (rounding) nodes.insert(std::ranges::upper_bound(nodes, rounding->node), rounding->node);
    if (block.project && block.project->op.integer) {
      const std::optional<QuantisingReader> next =
          match_quantising_reader(preparation_, nodes_[nodes.back()]);
      if (next) {
        block.project->quantise_result(next->y, next->factors, next->to);
        nodes.push_back(next->node);
      }
    }
    return {nodes, prepare_separable(preparation_, block)};
  }

  // The pointwise layer in 8 bits that alone reads these steps, or -1.
  int integer_projection(ir::ValueId steps) const {
    const int reader = preparation_.layout.sole_reader(steps);
    const ir::Conv* conv = reader < 0 || taken_[reader] ? nullptr : nodes_[reader].as<ir::Conv>();
    return conv != nullptr && conv->integer && conv->window.is_pointwise() && conv->groups == 1 &&
                   reads_only_as_image(reader, steps)
               ? reader
               : -1;
  }

  bool is_copy(int index) const {
    const ir::Map* map = nodes_[index].as<ir::Map>();
    return map && map->links.empty();
  }

  const plan::Placement& placement(ir::ValueId id) const { return preparation_.layout.placements[id]; }

  bool lie_alike(ir::ValueId a, ir::ValueId b) const {
    return preparation_.graph().values[a].type == preparation_.graph().values[b].type &&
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
        prepare_interleaved_copies(preparation_, std::span(nodes_).subspan(index, step.nodes.size()));
    return step;
  }

  Preparation& preparation_;
  const std::vector<ir::Node>& nodes_;
  std::vector<bool> taken_;
};

}  // namespace

std::vector<PreparedStep> prepare_steps(Preparation& preparation) { return Fuser(preparation).steps(); }

}  // namespace darter::cpu
