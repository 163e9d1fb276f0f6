// The cost rule of each primitive.
#include "ir/cost.h"

#include <algorithm>
#include <limits>

#include "ir/custom.h"

namespace darter::ir {
namespace {

// A product of valid extents can still overflow, though no such plan could ever run.
int64_t times(int64_t a, int64_t b) {
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max() >> 8;
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? kLargest : std::min(product, kLargest);
}

bool has_bias(const Graph& graph, const Node& conv) {
  const std::vector<float> bias = graph.constant(conv.inputs[Conv::kBias]).floats();
  return std::any_of(bias.begin(), bias.end(), [](float element) { return element != 0; });
}

class Rule {
 public:
  Rule(const Graph& graph, const Node& node)
      : graph_(graph), node_(node), outputs_(element_count(graph.shape(node.outputs[0]))) {}

  Cost operator()(const Reshape& /*op*/) const { return {}; }
  Cost operator()(const Transpose& /*op*/) const { return {}; }
  Cost operator()(const Slice& /*op*/) const { return {}; }
  Cost operator()(const Broadcast& /*op*/) const { return {}; }
  Cost operator()(const Concat& /*op*/) const { return {}; }
  Cost operator()(const Map& op) const { return plain(outputs_ * static_cast<int64_t>(op.links.size())); }

  Cost operator()(const Conv& op) const {
    const Shape& weights = shape(Conv::kWeights);
    Cost cost = products(outputs_, weights[1] * weights[2] * weights[3]);
    // The scale is multiplied into the weights beforehand, and a bias of zeros stands for none.
    const int64_t added =
        (has_bias(graph_, node_) ? outputs_ : 0) + (op.residual == Residual::none ? 0 : outputs_);
    cost.additions += added;
    cost.flops += added + (op.activation.fn == Fn::identity ? 0 : outputs_);
    return cost;
  }

  Cost operator()(const MatMul& /*op*/) const { return products(outputs_, shape(0).back()); }

  Cost operator()(const Attention& /*op*/) const {
    const Shape& query = shape(Attention::kQuery);
    const int64_t keys = shape(Attention::kKey)[1];
    const int64_t scores = times(query[0] * query[1] * query[2], keys);
    const Cost first = products(scores, query[3]);
    Cost cost = products(outputs_, keys);
    cost.macs += first.macs;
    cost.multiplications += first.multiplications;
    cost.additions += first.additions;
    const int biases = node_.inputs.size() > Attention::kBias ? 1 : 0;
    cost.flops += first.flops + scores * (1 + biases + kSoftmaxOperations);
    return cost;
  }

  Cost operator()(const Reduce& /*op*/) const { return plain(count(0)); }
  Cost operator()(const Scan& /*op*/) const { return plain(outputs_); }
  Cost operator()(const Pool& op) const {
    return plain(times(outputs_, int64_t{op.window.size[0]} * op.window.size[1]));
  }
  // Sum and subtract for the mean; square, sum and divide for the deviation; scale and shift.
  Cost operator()(const Norm& op) const { return plain(outputs_ * (op.centred ? 7 : 5)); }
  Cost operator()(const GroupNorm& /*op*/) const { return (*this)(Norm{}); }
  Cost operator()(const Softmax& /*op*/) const { return plain(outputs_ * kSoftmaxOperations); }
  Cost operator()(const Resize& /*op*/) const {
    const int64_t taps = times(shape(Resize::kRows)[1], shape(Resize::kColumns)[1]);
    return plain(taps == 1 ? 0 : times(outputs_, 2 * taps));
  }

  Cost operator()(const GridSample& op) const {
    if (op.mode == GridSample::Mode::nearest) return plain(0);
    return plain(outputs_ * 2 * (op.mode == GridSample::Mode::cubic ? 16 : 4));
  }

  Cost operator()(const Gather& /*op*/) const {
    // Rows that are not taken are not read.
    Cost cost = plain(0);
    cost.bytes -= std::max<int64_t>(count(0) - outputs_, 0) * size_of(graph_.dtype(node_.inputs[0]));
    return cost;
  }

  Cost operator()(const Frames& /*op*/) const { return plain(0); }
  Cost operator()(const Scatter& op) const {
    return plain(op.merge == Scatter::Merge::replace ? 0 : count(Scatter::kUpdates));
  }
  // These depend on the data, so they count the one look at each element that they cannot do without.
  Cost operator()(const TopK& /*op*/) const { return plain(count(0)); }
  Cost operator()(const Nms& /*op*/) const { return plain(count(Nms::kScores)); }

  Cost operator()(const Recurrent& /*op*/) const {
    const int64_t gates = count(Recurrent::kGates);
    Cost cost = products(gates, shape(Recurrent::kWeights)[1]);
    cost.additions += gates;
    cost.flops += 2 * gates + 5 * outputs_;  // Each gate's sum and activation, and the state's update.
    return cost;
  }

  Cost operator()(const Custom& op) const { return plain(op.call->flops()); }

 private:
  static constexpr int kSoftmaxOperations = 5;  // Maximum, subtract, exp, sum and divide.

  const Shape& shape(int input) const { return graph_.shape(node_.inputs[input]); }
  int64_t count(int input) const { return element_count(shape(input)); }

  Cost plain(int64_t flops) const {
    Cost cost{.flops = flops};
    const auto add = [&](ValueId id) {
      cost.bytes += element_count(graph_.shape(id)) * size_of(graph_.dtype(id));
    };
    for (auto input = node_.inputs.begin(); input != node_.inputs.end(); ++input) {
      if (std::find(node_.inputs.begin(), input, *input) == input) add(*input);
    }
    for (const ValueId output : node_.outputs) add(output);
    return cost;
  }

  Cost products(int64_t sums, int64_t terms) const {
    const int64_t macs = times(sums, terms);
    Cost cost = plain(2 * macs);
    cost.macs = cost.multiplications = macs;
    cost.additions = terms > 0 ? macs - sums : 0;
    return cost;
  }

  const Graph& graph_;
  const Node& node_;
  int64_t outputs_;
};

}  // namespace

int64_t parameters_of(const Graph& graph, const Node& node) {
  const auto count = [&](ValueId id) {
    return is_float(graph.dtype(id)) && graph.constant(id) ? graph.constant(id).size() : 0;
  };
  if (node.as<Conv>() != nullptr) {
    return element_count(graph.shape(node.inputs[Conv::kWeights])) +
           (has_bias(graph, node) ? count(node.inputs[Conv::kBias]) : 0);
  }
  if (node.as<Resize>() != nullptr) return 0;  // Its tables were not learnt.
  int64_t total = 0;
  for (const ValueId input : node.inputs) total += count(input);
  return total;
}

Cost cost_of(const Graph& graph, const Node& node) { return std::visit(Rule(graph, node), node.op); }

}  // namespace darter::ir
