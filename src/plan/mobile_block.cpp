#include "plan/mobile_block.h"

#include <algorithm>

namespace darter::plan {
namespace {

using ir::Conv;
using ir::ValueId;

class Matcher {
 public:
  Matcher(const Layout& layout, const std::vector<bool>& taken, BlockFreedom freedom = {})
      : layout_(layout), graph_(layout.graph), taken_(taken), freedom_(freedom) {}

  std::optional<MobileBlock> block_at(int node) const {
    const bool expands = is_expansion(node);
    MobileBlock block{.expansion = expands ? node : -1, .depthwise = expands ? conv_after(node) : node};
    const Conv* filter = conv(block.depthwise);
    if (filter == nullptr || filter->groups == 1 || filter->window.is_pointwise()) return std::nullopt;
    block.mean = mean_after(block.depthwise);
    if (block.mean >= 0) block.gate = gate_after(block.depthwise, block.mean);
    block.projection = pointwise_after(block.gate ? block.gate->scale : block.depthwise);
    return block;
  }

  std::optional<ChannelScaling> scaling_at(int index) const {
    const ir::Node& node = graph_.nodes[index];
    const auto* map = node.as<ir::Map>();
    if (map == nullptr || map->links.size() != 1 || map->links[0].fn != ir::Fn::mul || map->links[0].y != 1 ||
        node.inputs.size() != 2)
      return std::nullopt;
    const Shape& shape = graph_.shape(result(index));
    if (shape.size() != 4) return std::nullopt;
    for (const int side : {0, 1}) {
      const ValueId image = node.inputs[side], factors = node.inputs[1 - side];
      if (graph_.shape(image) == shape &&
          broadcast_shapes(graph_.shape(factors), {1, 1, 1, 1}) == Shape{shape[0], 1, 1, shape[3]}) {
        return ChannelScaling{image, factors, pointwise_after(index)};
      }
    }
    return std::nullopt;
  }

  int pointwise_after(int node) const {
    const int reader = conv_after(node);
    return is_pointwise(reader) ? reader : -1;
  }

 private:
  ValueId result(int node) const { return graph_.nodes[node].outputs[0]; }
  // Null for a layer in 8 bits too.
  const Conv* conv(int node) const {
    const Conv* op = node < 0 ? nullptr : graph_.nodes[node].as<Conv>();
    return op != nullptr && !op->integer ? op : nullptr;
  }

  bool is_pointwise(int node) const {
    const Conv* op = conv(node);
    return op != nullptr && op->window.is_pointwise() && op->groups == 1;
  }
  bool is_plain_pointwise(int node) const {
    return is_pointwise(node) && conv(node)->residual == ir::Residual::none;
  }

  bool is_expansion(int node) const {
    const Conv* op = graph_.nodes[node].as<Conv>();
    return op != nullptr && (!op->integer || freedom_.integer_expansion) && op->window.is_pointwise() &&
           op->groups == 1 && op->residual == ir::Residual::none;
  }

  // The Conv that alone reads the node's result, as its image and as nothing else. Otherwise -1.
  int conv_after(int node) const {
    const int reader = layout_.sole_reader(result(node));
    if (reader < 0 && freedom_.reshapes) return reshaping_conv_after(node);
    if (conv(reader) == nullptr || taken_[reader]) return -1;
    const std::vector<ValueId>& inputs = graph_.nodes[reader].inputs;
    return inputs[Conv::kX] == result(node) && std::count(inputs.begin(), inputs.end(), result(node)) == 1
               ? reader
               : -1;
  }

  // The same through a view. Only the next node is tried, since finding a buffer's readers takes long.
  int reshaping_conv_after(int node) const {
    const int next = node + 1;
    if (next == graph_.nodes.size() || conv(next) == nullptr || taken_[next]) return -1;
    const std::vector<ValueId>& inputs = graph_.nodes[next].inputs;
    const auto in_buffer = [&](ValueId id) {
      return layout_.placements[id].root == layout_.placements[result(node)].root;
    };
    return are_same_elements(inputs[Conv::kX], result(node), 1) &&
                   std::ranges::count_if(inputs, in_buffer) == 1 && next_reader(node) == next
               ? next
               : -1;
  }

  int mean_after(int node) const {
    const ValueId y = result(node);
    const auto in_buffer = [&](ValueId other) {
      return layout_.placements[other].root == layout_.placements[y].root;
    };
    for (int index = node + 1; index < graph_.nodes.size(); ++index) {
      const std::vector<ValueId>& inputs = graph_.nodes[index].inputs;
      if (std::any_of(inputs.begin(), inputs.end(), in_buffer))
        return !taken_[index] && is_image_mean(index, y) ? index : -1;
    }
    return -1;
  }

  std::optional<MobileBlock::Gate> gate_after(int depthwise, int mean) const {
    const ValueId y = result(depthwise);
    const int64_t images = graph_.shape(y)[0];
    const auto layer_after = [&](int before) {
      const int node = before < 0 ? -1 : next_reader(before);
      return is_plain_pointwise(node) &&
                     are_same_elements(graph_.nodes[node].inputs[0], result(before), images)
                 ? node
                 : -1;
    };
    const int squeeze = layer_after(mean);
    const int excite = layer_after(squeeze);
    const int scale = excite < 0 ? -1 : next_reader(excite);
    if (scale < 0 || readers_of_buffer(y, depthwise) != std::vector{mean, scale}) return std::nullopt;
    const std::optional<ChannelScaling> scaling = scaling_at(scale);
    if (!scaling || scaling->image != y || !are_same_elements(scaling->factors, result(excite), images))
      return std::nullopt;
    return MobileBlock::Gate{squeeze, excite, scale};
  }

  // The nodes that read the buffer which `writer` alone fills with the value. None if anything else sees it.
  std::vector<int> readers_of_buffer(ValueId id, int writer) const {
    const auto in_buffer = [&](ValueId other) {
      return layout_.placements[other].root == layout_.placements[id].root;
    };
    if (std::any_of(graph_.outputs.begin(), graph_.outputs.end(),
                    [&](const ir::Port& port) { return in_buffer(port.value); }))
      return {};
    std::vector<int> readers;
    for (int index = 0; index < graph_.nodes.size(); ++index) {
      const ir::Node& node = graph_.nodes[index];
      if (index != writer && std::any_of(node.outputs.begin(), node.outputs.end(), in_buffer)) return {};
      if (std::none_of(node.inputs.begin(), node.inputs.end(), in_buffer)) continue;
      if (taken_[index]) return {};
      readers.push_back(index);
    }
    return readers;
  }

  // Unlike a sole reader, it may see the value through a view.
  int next_reader(int node) const {
    const std::vector<int> readers = readers_of_buffer(result(node), node);
    return readers.size() == 1 ? readers[0] : -1;
  }

  // Whether both are the same elements as [images, middle, channels], whatever their shapes.
  bool are_same_elements(ValueId a, ValueId b, int64_t images) const {
    const Placement &first = layout_.placements[a], &second = layout_.placements[b];
    const Shape &a_shape = graph_.shape(a), &b_shape = graph_.shape(b);
    const int64_t count = element_count(a_shape);
    if (a_shape.empty() || b_shape.empty() || a_shape.back() != b_shape.back() ||
        count != element_count(b_shape) || first.root != second.root || first.offset != second.offset)
      return false;
    const Shape shape{images, count / a_shape.back() / images, a_shape.back()};
    const auto left = reshape_strides(a_shape, first.strides, shape);
    const auto right = reshape_strides(b_shape, second.strides, shape);
    for (int axis = 0; axis < 3; ++axis) {
      if (!left || !right || (shape[axis] > 1 && (*left)[axis] != (*right)[axis])) return false;
    }
    return true;
  }

  bool is_image_mean(int index, ValueId y) const {
    const ir::Node& node = graph_.nodes[index];
    const auto* pool = node.as<ir::Pool>();
    const auto* reduce = node.as<ir::Reduce>();
    const Shape& image = graph_.shape(y);
    if ((!pool && !reduce) || image.size() != 4 || !are_same_elements(node.inputs[0], y, image[0]) ||
        element_count(graph_.shape(result(index))) != image[0] * image[3])
      return false;
    const Shape& input = graph_.shape(node.inputs[0]);
    if (pool) {
      const ir::Window& window = pool->window;
      return pool->kind == ir::Pool::Kind::mean && input == image && window.size[0] == image[1] &&
             window.size[1] == image[2] && window.dilation == std::array{1, 1} &&
             window.pad_begin == std::array{0, 0};
    }
    const AxisSplit split = split_at(input, reduce->first, reduce->last);
    return reduce->kind == ir::Reduce::Kind::mean && split.outer == image[0] && split.inner == image[3];
  }

  const Layout& layout_;
  const ir::Graph& graph_;
  const std::vector<bool>& taken_;
  BlockFreedom freedom_;
};

}  // namespace

std::vector<int> MobileBlock::nodes() const {
  std::vector<int> result{expansion, depthwise, mean};
  if (gate) result.insert(result.end(), {gate->squeeze, gate->excite, gate->scale});
  result.push_back(projection);
  std::erase(result, -1);
  return result;
}

std::optional<MobileBlock> match_mobile_block(const Layout& layout, int node, const std::vector<bool>& taken,
                                              BlockFreedom freedom) {
  return Matcher(layout, taken, freedom).block_at(node);
}

int pointwise_reader(const Layout& layout, int node, const std::vector<bool>& taken) {
  return Matcher(layout, taken).pointwise_after(node);
}

std::optional<ChannelScaling> match_channel_scaling(const Layout& layout, int node,
                                                    const std::vector<bool>& taken) {
  return Matcher(layout, taken).scaling_at(node);
}

}  // namespace darter::plan
