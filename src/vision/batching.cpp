#include "vision/batching.h"

#include <algorithm>
#include <utility>

#include "base/format.h"

namespace darter::vision {
namespace {

using ir::ValueId;
using Values = std::vector<ValueId>;

// A value of the shape [a, ...] has its pictures one after another. They are seen as `merged` into
// [batch * a, ...], as a model with a dynamic batch would have them, or for a node that works along the first
// axis as `stacked` into [batch, a, ...].
class Repeater {
 public:
  Repeater(ref::Builder& builder, int batch) : builder_(builder), graph_(builder.graph()), batch_(batch) {}

  void repeat() {
    const std::vector<ir::Node> nodes = std::exchange(graph_.nodes, {});
    for (const ir::Port& port : std::exchange(graph_.inputs, {}))
      repeated_[port.value] =
          graph_.add_input({graph_.dtype(port.value), merge(shape(port.value))}, port.name);
    for (const ir::Node& node : nodes) {
      node_ = &node;
      builder_.set_origins(node.origins);
      const Values outputs = std::ranges::any_of(node.inputs, [&](ValueId id) { return varies(id); })
                                 ? std::visit([&](const auto& op) { return apply(op); }, node.op)
                                 : refuse();
      for (size_t i = 0; i < outputs.size(); ++i) {
        repeated_[node.outputs[i]] = outputs[i];
        graph_.values[outputs[i]].name = std::exchange(graph_.values[node.outputs[i]].name, {});
      }
    }
    for (ir::Port& port : graph_.outputs) {
      if (port.counted_axis >= 0 || rank(port.value) == 0) fail("the output {} has no batch axis", port.name);
      port.value = merged(port.value);
    }
  }

 private:
  Shape shape(ValueId id) const { return graph_.shape(id); }
  int rank(ValueId id) const { return builder_.rank(id); }
  bool varies(ValueId id) const { return repeated_[id] >= 0; }
  ValueId input(int index) const { return node_->inputs[index]; }
  Shape result() const { return shape(node_->outputs[0]); }

  Shape merge(Shape shape) const {
    if (shape.empty()) return {batch_};
    shape[0] *= batch_;
    return shape;
  }
  static Shape prefixed(int64_t extent, Shape shape) {
    shape.insert(shape.begin(), extent);
    return shape;
  }

  // With axes of one in front of its own, up to `rank`.
  ValueId stacked(ValueId id, int least_rank = 0) {
    Shape own = shape(id);
    own.insert(own.begin(), std::max(least_rank - rank(id), 0), 1);
    if (varies(id)) return builder_.reshape(repeated_[id], prefixed(batch_, own));
    return builder_.broadcast(builder_.reshape(id, prefixed(1, own)), prefixed(batch_, own));
  }
  ValueId merged(ValueId id) {
    return builder_.reshape(varies(id) ? repeated_[id] : stacked(id), merge(shape(id)));
  }

  [[noreturn]] Values refuse() const {
    fail("its {} cannot be applied to several pictures at once", ir::name_of(node_->op));
  }

  // For a node that treats the first axis of these inputs as a batch. Its other inputs must be constant.
  Values along_batch(ir::Op op, std::initializer_list<int> batched) {
    Values inputs = node_->inputs;
    for (int i = 0; i < inputs.size(); ++i) {
      const bool has_batch = std::ranges::find(batched, i) != batched.end();
      if (!has_batch && varies(inputs[i])) refuse();
      if (has_batch) inputs[i] = merged(inputs[i]);
    }
    return builder_.add_all(std::move(op), std::move(inputs));
  }
  // For a node that works along the last axis of its first input.
  Values along_last_axis(ir::Op op) {
    if (rank(input(0)) > 1) return along_batch(std::move(op), {0});
    Values inputs = node_->inputs;
    if (std::any_of(inputs.begin() + 1, inputs.end(), [&](ValueId id) { return varies(id); })) refuse();
    inputs[0] = stacked(inputs[0]);
    return builder_.add_all(std::move(op), std::move(inputs));
  }
  // For a node whose inputs broadcast together, in the axes before the last `inner` ones.
  Values broadcasting(ir::Op op, int inner) {
    const Shape out = result();
    const auto out_rank = static_cast<int>(out.size());
    const bool merges = out_rank > inner && std::ranges::all_of(node_->inputs, [&](ValueId id) {
                          const int64_t first = rank(id) == out_rank ? shape(id)[0] : 1;
                          return first == (varies(id) ? out[0] : 1);
                        });
    Values inputs;
    for (const ValueId id : node_->inputs) {
      if (!varies(id)) {
        inputs.push_back(merges || inner == 0 ? id : builder_.reshape(id, prefixed(1, shape(id))));
      } else {
        Shape own = shape(id);
        own.insert(own.begin(), out_rank - rank(id), 1);
        inputs.push_back(builder_.reshape(repeated_[id], merges ? merge(own) : prefixed(batch_, own)));
      }
    }
    return builder_.add_all(std::move(op), std::move(inputs));
  }
  template <class Op>
  Values along_axes(Op op, std::initializer_list<int Op::*> axes) {
    if (op.**axes.begin() > 0) return along_batch(op, {0});
    for (int Op::*axis : axes) ++(op.*axis);
    return builder_.add_all(op, {stacked(input(0))});
  }

  Values apply(const ir::Reshape& op) {
    return builder_.add_all(ir::Reshape{merge(op.shape)}, {repeated_[input(0)]});
  }
  Values apply(ir::Transpose op) {
    if (op.perm.empty() || op.perm[0] == 0) return {builder_.transpose(merged(input(0)), op.perm)};
    for (int& axis : op.perm) ++axis;
    op.perm.insert(op.perm.begin(), 0);
    return builder_.add_all(op, {stacked(input(0))});
  }
  Values apply(const ir::Slice& op) {
    if (!op.shape.empty() && op.shape[0] == shape(input(0))[0] && op.starts[0] == 0 && op.steps[0] == 1)
      return along_batch(ir::Slice{op.starts, op.steps, merge(op.shape)}, {0});
    return builder_.add_all(
        ir::Slice{prefixed(0, op.starts), prefixed(1, op.steps), prefixed(batch_, op.shape)},
        {stacked(input(0))});
  }
  Values apply(const ir::Broadcast& op) {
    if (rank(input(0)) == op.shape.size() && !op.shape.empty() && shape(input(0))[0] == op.shape[0])
      return along_batch(ir::Broadcast{merge(op.shape)}, {0});
    return builder_.add_all(ir::Broadcast{prefixed(batch_, op.shape)},
                            {stacked(input(0), static_cast<int>(op.shape.size()))});
  }
  Values apply(const ir::Concat& op) {
    Values parts;
    for (const ValueId id : node_->inputs) parts.push_back(op.axis > 0 ? merged(id) : stacked(id));
    return builder_.add_all(ir::Concat{std::max(op.axis, 1)}, parts);
  }
  Values apply(const ir::Map& op) { return broadcasting(op, 0); }
  Values apply(const ir::MatMul& op) { return broadcasting(op, 2); }
  Values apply(const ir::Conv& op) {
    return rank(input(0)) > 1 ? along_batch(op, {ir::Conv::kX, ir::Conv::kResidual}) : along_last_axis(op);
  }
  Values apply(const ir::Attention& op) {
    using Attention = ir::Attention;
    const bool own_bias = node_->inputs.size() > Attention::kBias && varies(input(Attention::kBias));
    if (!own_bias) return along_batch(op, {Attention::kQuery, Attention::kKey, Attention::kValue});
    if (shape(input(Attention::kBias))[0] != result()[0]) refuse();
    return along_batch(op, {Attention::kQuery, Attention::kKey, Attention::kValue, Attention::kBias});
  }
  Values apply(const ir::Reduce& op) { return along_axes(op, {&ir::Reduce::first, &ir::Reduce::last}); }
  Values apply(const ir::Scan& op) { return along_axes(op, {&ir::Scan::axis}); }
  Values apply(const ir::Softmax& op) { return along_axes(op, {&ir::Softmax::axis}); }
  Values apply(const ir::Norm& op) { return along_last_axis(op); }
  Values apply(const ir::TopK& op) { return along_last_axis(op); }
  Values apply(const ir::Pool& op) { return along_batch(op, {0}); }
  Values apply(const ir::Frames& op) { return along_batch(op, {0}); }
  Values apply(const ir::GroupNorm& op) { return along_batch(op, {0}); }
  Values apply(const ir::Resize& op) { return along_batch(op, {0}); }
  Values apply(const ir::GridSample& op) { return along_batch(op, {0, 1}); }
  Values apply(const ir::Gather& op) { return along_batch(op, {0, 1}); }
  Values apply(const ir::Nms& op) { return along_batch(op, {0, 1, 2}); }

  // Each picture's rows become further columns, so the indices stay as they are.
  Values apply(const ir::Scatter& op) {
    const auto side_by_side = [&](ValueId id) {
      return builder_.reshape(builder_.transpose(stacked(id), {1, 0, 2}),
                              {shape(id)[0], batch_ * shape(id)[1]});
    };
    if (varies(input(ir::Scatter::kIndices))) refuse();
    const ValueId all = builder_.add(op, {side_by_side(input(0)), input(1), side_by_side(input(2))});
    return {builder_.transpose(builder_.reshape(all, {result()[0], batch_, result()[1]}), {1, 0, 2})};
  }
  // Time is its first axis, and its own batch the second.
  Values apply(const ir::Recurrent& op) {
    using Recurrent = ir::Recurrent;
    const bool has_cell = op.kind == Recurrent::Kind::lstm;
    const ValueId last = input(Recurrent::kCellOrBias);
    if (varies(input(Recurrent::kWeights)) || (!has_cell && varies(last))) refuse();
    const Shape in = shape(input(Recurrent::kGates)), out = result();
    const ValueId gates = builder_.reshape(
        builder_.transpose(stacked(input(Recurrent::kGates)), {1, 0, 2, 3}), {in[0], batch_ * in[1], in[2]});
    Values outputs = builder_.add_all(op, {gates, input(Recurrent::kWeights),
                                           merged(input(Recurrent::kState)), has_cell ? merged(last) : last});
    outputs[0] =
        builder_.transpose(builder_.reshape(outputs[0], {out[0], batch_, out[1], out[2]}), {1, 0, 2, 3});
    return outputs;
  }
  Values apply(const ir::Custom& /*op*/) const { return refuse(); }

  ref::Builder& builder_;
  ir::Graph& graph_;
  const int64_t batch_;
  Values repeated_ = Values(graph_.values.size(), -1);  // By the old value.
  const ir::Node* node_ = nullptr;
};

}  // namespace

void repeat_for_batch(ref::Builder& builder, int batch) { Repeater(builder, batch).repeat(); }

}  // namespace darter::vision
