// Only feature maps are narrowed: what the layers of a network make, and what is computed from that on the
// way to another layer. A 16-bit float cannot tell pixel 2048 from 2049, and f16 ends at 65504, so
// coordinates, sums, squares and masks stay in f32. A view has the type of the value that it shows.
#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "passes/maps.h"
#include "passes/passes.h"

namespace darter::passes {
namespace {

using ir::Fn;
using ir::Graph;

// Adding a larger constant to a feature would swamp it, or overflow.
constexpr float kLargestModerate = 1e4F;

bool multiplies(const Node& node) {
  return node.as<ir::Conv>() || node.as<ir::MatMul>() || node.as<ir::Attention>();
}
bool is_layer(const Node& node) {
  return multiplies(node) || node.as<ir::Norm>() || node.as<ir::GroupNorm>() || node.as<ir::Pool>();
}

bool reduces(const Node& node, ir::Reduce::Kind kind) {
  const auto* reduce = node.as<ir::Reduce>();
  return reduce != nullptr && reduce->kind == kind;
}

template <class Test>
bool has_link(const Node& node, Test test) {
  const auto* map = node.as<ir::Map>();
  return map != nullptr && std::any_of(map->links.begin(), map->links.end(),
                                       [&](const ir::Link& link) { return test(link.fn); });
}

// Whether a small change in an input can change the result by a whole step.
bool decides(const Graph& graph, const Node& node) {
  if (node.as<ir::TopK>() || node.as<ir::Nms>() || node.as<ir::Recurrent>()) return true;
  // The steps of a grid are far coarser than 16 bits.
  const bool quantises = has_link(node, [](Fn fn) { return fn == Fn::quantise; });
  if (node.as<ir::Map>() && !is_float(graph.dtype(node.outputs[0])) && !quantises) return true;
  return has_link(node, [](Fn fn) {
    return fn == Fn::floor || fn == Fn::ceil || fn == Fn::round || (fn >= Fn::equal && fn <= Fn::less_equal);
  });
}

// Whether the result may lie far outside the range of the inputs.
bool magnifies(const Node& node) {
  if (reduces(node, ir::Reduce::Kind::sum) || reduces(node, ir::Reduce::Kind::product)) return true;
  return node.as<ir::Scan>() || has_link(node, [](Fn fn) {
           return fn == Fn::square || fn == Fn::pow || fn == Fn::exp || fn == Fn::reciprocal;
         });
}

bool is_huge(const Array& constant) {
  if (!constant || !is_float(constant.dtype())) return false;
  const std::vector<float> values = without_repeats(constant).floats();
  return std::any_of(values.begin(), values.end(),
                     [](float value) { return std::abs(value) >= kLargestModerate; });
}

class Assignment {
 public:
  Assignment(Graph& graph, Precision precision)
      : graph_(graph), precision_(precision), facts_(graph.values.size()) {}

  void run() {
    for (Node& node : graph_.nodes) classify(node);
    for (const ir::Port& output : graph_.outputs) facts_[output.value].exact = true;
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) pass_needs_back(*node);
    for (const Node& node : graph_.nodes) narrow(node);
    for (const Node& node : graph_.nodes) follow_input(node);
  }

 private:
  struct Facts {
    // From the producers.
    bool feature = false;
    bool huge = false;  // It may hold a mask's huge numbers.
    bool probabilities = false;
    bool token_sums = false;  // Straight from a MatMul that is no weighted mean, through views alone.
    bool logits = false;      // Straight from Convs, through views, Concats and maxima alone.
    bool near_one = false;    // It is one plus something, so it loses nothing to the range of f16.
    // From the readers.
    bool exact = false;        // It must be f32, and so must what it is computed from, back to a layer.
    bool pinned = false;       // It must be f32 itself.
    bool read_as_f32 = false;  // Some reader would not round it anyway.
  };

  void classify(Node& node) {
    Facts facts;
    if (is_view(node)) {
      facts = facts_[node.inputs[0]];
    } else if (multiplies_token_sums(node)) {
      node.precision = Precision::tf32;
    } else if (is_layer(node)) {
      facts.feature = true;
      facts.token_sums = node.as<ir::MatMul>() && !facts_[node.inputs[0]].probabilities &&
                         !facts_[node.inputs[1]].probabilities;
      facts.logits = node.as<ir::Conv>() != nullptr;
    } else {
      facts.logits = node.as<ir::Concat>() != nullptr || reduces(node, ir::Reduce::Kind::max);
      for (const ValueId id : node.inputs) {
        facts.feature |= facts_[id].feature;
        facts.logits &= facts_[id].logits;
        facts.huge |= facts_[id].huge || is_huge(graph_.constant(id));
      }
      facts.probabilities = node.as<ir::Softmax>() != nullptr;
      facts.huge &= !facts.probabilities;
      facts.feature &= !magnifies(node);
      facts.near_one = adds_one(node);
    }
    for (const ValueId id : node.outputs) facts_[id] = facts;
  }

  bool adds_one(const Node& node) const {
    const auto* map = node.as<ir::Map>();
    if (map == nullptr || map->links.empty() || map->links.back().fn != Fn::add) return false;
    const Array& term = graph_.constant(node.inputs[map->links.back().y]);
    return term && term.size() == 1 && term.floats()[0] == 1;
  }

  // Such a gate may be rounded as its product will be, which lets the next layer apply it.
  bool is_gate(const Node& node, size_t input) const {
    return computes(&node, Fn::mul) && node.inputs.size() == 2 && facts_[node.inputs[input]].near_one &&
           facts_[node.inputs[1 - input]].feature;
  }

  // Linear attention sums k^T v over every token, and divides only after the next product. Both leave the
  // range of f16.
  bool multiplies_token_sums(const Node& node) const {
    return node.precision == Precision::f16 && node.as<ir::MatMul>() &&
           (facts_[node.inputs[0]].token_sums || facts_[node.inputs[1]].token_sums);
  }

  // A softmax over bins, weighted by their positions, is how many detectors give a distance.
  bool takes_expectation(const Node& node) const {
    return (node.as<ir::Conv>() || node.as<ir::MatMul>()) && facts_[node.inputs[0]].probabilities &&
           graph_.shape(node.outputs[0]).back() == 1;
  }

  // Logits bear 16 bits, as any feature does, even where the probabilities or the best class are wanted
  // exactly.
  bool squashes_logits(const Node& node) const {
    const auto* map = node.as<ir::Map>();
    const bool sigmoid =
        map != nullptr && node.inputs.size() == 1 && !map->links.empty() && map->links[0].fn == Fn::sigmoid;
    return (sigmoid || node.as<ir::Softmax>() || reduces(node, ir::Reduce::Kind::arg_max)) &&
           facts_[node.inputs[0]].logits;
  }

  void pass_needs_back(Node& node) {
    const bool exact =
        std::any_of(node.outputs.begin(), node.outputs.end(), [&](ValueId id) { return facts_[id].exact; });
    if (is_view(node)) {
      Facts& input = facts_[node.inputs[0]];
      const Facts& output = facts_[node.outputs[0]];
      input.exact |= exact;
      input.pinned |= output.pinned;
      input.read_as_f32 |= output.read_as_f32;
      return;
    }
    const bool expectation = exact && takes_expectation(node);
    if (expectation) node.precision = Precision::f32;
    const bool kept = node.precision != precision_;
    const bool inputs_exact =
        expectation || decides(graph_, node) || (exact && !is_layer(node) && !squashes_logits(node));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Facts& input = facts_[node.inputs[i]];
      input.exact |= inputs_exact || (node.as<ir::GridSample>() && i == 1);
      input.pinned |= kept;
      input.read_as_f32 |=
          (!multiplies(node) && !is_gate(node, i)) || (node.as<ir::Attention>() && i == ir::Attention::kBias);
    }
  }

  void narrow(const Node& node) {
    if (is_view(node) || node.precision != precision_ || decides(graph_, node)) return;
    for (const ValueId id : node.outputs) {
      const Facts& facts = facts_[id];
      const bool bears_it = (facts.feature && !facts.huge) || !facts.read_as_f32;
      if (bears_it && !facts.exact && !facts.pinned && graph_.dtype(id) == DType::f32) {
        graph_.values[id].type.dtype = storage_type(precision_);
      }
    }
  }

  void follow_input(const Node& node) {
    const ValueId id = node.outputs[0];
    if (is_view(node) && !facts_[id].exact) graph_.values[id].type.dtype = graph_.dtype(node.inputs[0]);
  }

  Graph& graph_;
  Precision precision_;
  std::vector<Facts> facts_;
};

}  // namespace

void assign_precision(Graph& graph, Precision precision, const std::vector<std::string>& keep_f32) {
  for (const std::string& name : keep_f32) {
    const auto has_name = [&](const Node& node) {
      return std::count(node.origins.begin(), node.origins.end(), name) > 0;
    };
    if (std::none_of(graph.nodes.begin(), graph.nodes.end(), has_name)) {
      fail(
          "cannot keep '{}' in f32: no node of that name computes anything. `darter inspect` lists the "
          "layers",
          name);
    }
  }
  for (Node& node : graph.nodes) {
    const bool kept = std::find_first_of(node.origins.begin(), node.origins.end(), keep_f32.begin(),
                                         keep_f32.end()) != node.origins.end();
    node.precision = kept ? Precision::f32 : precision;
  }
  if (precision != Precision::f32) Assignment(graph, precision).run();
}

}  // namespace darter::passes
