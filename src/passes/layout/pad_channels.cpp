// A GPU moves eight channels at a time, and pruned, searched and shuffled networks have any number. Between
// convolutions, this pads such tensors to whole vectors with filters of zeros. Concats keep the gaps, and
// splits and shuffles only change where the channels are said to lie. The next layer's weights are laid out
// to match.
#include <algorithm>
#include <map>
#include <set>

#include "passes/layout/spread.h"
#include "passes/list.h"
#include "passes/maps.h"
#include "passes/view.h"

namespace darter::passes {
namespace {

using ir::Conv;
using ir::Fn;

// These give finite numbers for finite ones, so that a weight of zero hides them.
bool is_harmless(Fn fn) {
  return ir::is_activation(fn) || fn == Fn::neg || fn == Fn::abs || fn == Fn::add || fn == Fn::sub ||
         fn == Fn::mul || fn == Fn::min || fn == Fn::max || fn == Fn::prelu;
}

bool has_gaps(const Positions& positions) {
  return width_of(positions) != positions.size() || !std::ranges::is_sorted(positions);
}

class Padder {
 public:
  explicit Padder(Rewriter& graph) : graph_(graph) {}

  void run() {
    std::vector<const Node*> nodes;
    graph_.apply([&](Rewriter& /*graph*/, const Node& node) -> Replacement {
      nodes.push_back(&node);
      return std::nullopt;
    });
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) look_ahead(**node);
    graph_.apply([&](Rewriter& /*graph*/, const Node& node) { return rewrite(node); });
  }

 private:
  int64_t channels(ValueId id) const { return graph_.rank(id) < 2 ? 0 : graph_.graph().shape(id).back(); }

  bool slices_channels(const Node& node) const {
    const auto* slice = node.as<ir::Slice>();
    if (slice == nullptr || channels(node.inputs[0]) == 0) return false;
    Shape whole = graph_.shape(node.inputs[0]);
    whole.back() = slice->shape.back();
    return whole == slice->shape &&
           std::all_of(slice->steps.begin(), slice->steps.end() - 1, [](int64_t step) { return step == 1; });
  }

  // Whether each channel of the result depends on that of the first input alone, in the same way for all.
  bool keeps_channels(const Node& node) const {
    const auto* reduce = node.as<ir::Reduce>();
    return node.as<ir::Pool>() || node.as<ir::Resize>() ||
           (reduce != nullptr && reduce->kind == ir::Reduce::Kind::mean &&
            reduce->last + 1 < graph_.rank(node.inputs[0]));
  }

  static bool is_float_conv(const Node& node) { return node.as<Conv>() && !node.as<Conv>()->integer; }

  // Padding pays only where it reaches another Conv.
  void look_ahead(const Node& node) {
    const bool passes_on =
        node.as<ir::Map>() || node.as<ir::Concat>() || is_view(node) || keeps_channels(node);
    const bool wants = is_float_conv(node) || (passes_on && wanted_.contains(node.outputs[0]));
    const bool splits = slices_channels(node) && node.as<ir::Slice>()->steps.back() == 1;
    if (wants) wanted_.insert(node.inputs.begin(), node.inputs.end());
    if (splits || (wants && !is_view(node))) {
      for (const ValueId id : node.inputs) ++readers_of_gaps_[id];
    }
    if (splits) {
      const int64_t start = node.as<ir::Slice>()->starts.back();
      cuts_[node.inputs[0]].insert(cuts_[node.inputs[0]].end(), {start, start + channels(node.outputs[0])});
    }
  }

  std::optional<Spread> spread_of(ValueId id) const {
    // One whose readers have all been rewritten is gone, and with it perhaps the wider tensor.
    if (const auto found = spreads_.find(id);
        found != spreads_.end() && graph_.readers(found->second.wide) > 0)
      return found->second;
    if (channels(id) == 0 || channels(id) % 8 != 0 || !is_float(graph_.dtype(id)) || graph_.is_constant(id))
      return std::nullopt;
    return Spread{id, aligned_positions(channels(id))};
  }

  // With few gaps, for a reader whose work grows with them.
  Spread tight(const Spread& spread, double most_growth) {
    Spread own = trimmed(graph_, spread);
    const Positions dense = aligned_positions(std::ssize(spread.positions));
    const auto limit = static_cast<int64_t>(most_growth * static_cast<double>(width_of(dense)));
    return width_of(own.positions) <= limit ? own : Spread{moved_to(graph_, spread, dense), dense};
  }

  Replacement give(Spread spread) {
    const ValueId id = narrowed(graph_, spread);
    // A later view sees through the Reshape that ends a Gather of the channels.
    const ValueId base = View(graph_, id).base();
    if (id != spread.wide && base != id) spreads_[base] = spread;
    spreads_[id] = std::move(spread);
    return id;
  }

  Replacement rewrite(const Node& node) {
    if (graph_.size(node.outputs[0]) == 0 || channels(node.outputs[0]) == 0) return std::nullopt;
    if (is_float_conv(node)) return convolve(node);
    if (slices_channels(node)) return slice(node);
    if (!wanted_.contains(node.outputs[0])) return std::nullopt;
    if (node.as<ir::Concat>()) return concatenate(node);
    if (node.as<ir::Map>()) return map(node);
    if (node.as<ir::Reshape>()) return reshape(node);
    std::optional<Spread> x = spread_of(node.inputs[0]);
    if (!x || !keeps_channels(node) || !spreads_.contains(node.inputs[0])) return std::nullopt;
    x = tight(*x, kLittleGrowth);
    std::vector<ValueId> inputs = node.inputs;
    inputs[0] = x->wide;
    return give({graph_.add(node.op, std::move(inputs)), x->positions});
  }

  Replacement slice(const Node& node) {
    const std::optional<Spread> x = spread_of(node.inputs[0]);
    if (!x) return std::nullopt;
    const ir::Slice& op = *node.as<ir::Slice>();
    Spread part{x->wide};
    for (int64_t i = 0; i < op.shape.back(); ++i)
      part.positions.push_back(x->positions[op.starts.back() + i * op.steps.back()]);
    // A reader that knows nothing of gaps then gets a view, and not a part of a gathered copy.
    if (x->wide != node.inputs[0] && is_run(part.positions)) return give(std::move(part));
    if (wanted_.contains(node.outputs[0])) spreads_[node.outputs[0]] = std::move(part);
    return std::nullopt;
  }

  // Where a Conv's result may have gaps: nowhere if some reader would need them closed again by a Gather.
  std::vector<int64_t> cuts_of(ValueId y) {
    return readers_of_gaps_[y] == graph_.readers(y) ? cuts_[y] : std::vector<int64_t>{};
  }

  Replacement convolve(const Node& node) {
    Conv op = *node.as<Conv>();
    std::vector<ValueId> inputs = node.inputs;
    const ValueId y = node.outputs[0];
    const bool depthwise =
        op.groups > 1 && op.groups == channels(inputs[Conv::kX]) && op.groups == channels(y);
    std::optional<Spread> x = spread_of(inputs[Conv::kX]);
    const std::optional<Spread> residual =
        inputs.size() > Conv::kResidual ? spread_of(inputs.back()) : std::nullopt;
    if (op.groups > 1 && (!depthwise || !x)) return std::nullopt;
    if (x) x = tight(*x, op.window.is_pointwise() ? kMuchGrowth : kLittleGrowth);

    Positions filters = depthwise  ? x->positions
                        : residual ? tight(*residual, kLittleGrowth).positions
                                   : aligned_positions(channels(y), cuts_of(y));
    if (!depthwise && !residual && width_of(filters) > 2 * round_up(channels(y), 8))
      filters = aligned_positions(channels(y));
    const bool pads = has_gaps(filters) && (depthwise || residual || wanted_.contains(y)) &&
                      (residual || inputs.size() <= Conv::kResidual);
    const bool reads_gaps = x && has_gaps(x->positions);
    if (!pads && (depthwise || !x || x->wide == inputs[Conv::kX])) return std::nullopt;

    if (x) inputs[Conv::kX] = x->wide;
    if (reads_gaps && !depthwise)
      inputs[Conv::kWeights] = scattered(graph_, inputs[Conv::kWeights], 3, x->positions);
    if (pads) {
      for (const int input : {Conv::kWeights, Conv::kScale, Conv::kBias})
        inputs[input] = scattered(graph_, inputs[input], 0, filters);
      if (residual) inputs.back() = moved_to(graph_, *residual, filters);
      if (depthwise) op.groups = static_cast<int>(width_of(filters));
    }
    if (!graph_.is_constant(inputs[Conv::kWeights])) return std::nullopt;
    const ValueId result = graph_.add(op, std::move(inputs));
    return pads ? give({result, std::move(filters)}) : result;
  }

  Replacement concatenate(const Node& node) {
    const int axis = node.as<ir::Concat>()->axis;
    const auto is_spread = [&](ValueId id) { return spreads_.contains(id); };
    const auto is_known = [&](ValueId id) { return spread_of(id).has_value(); };
    if (axis + 1 != graph_.rank(node.outputs[0]) || std::ranges::none_of(node.inputs, is_spread) ||
        !std::ranges::all_of(node.inputs, is_known)) {
      return std::nullopt;
    }
    std::vector<ValueId> parts;
    Positions positions;
    int64_t start = 0;
    for (const ValueId id : node.inputs) {
      const Spread part = tight(spread_of(id).value_or(Spread{}), 1);
      parts.push_back(part.wide);
      for (const int64_t position : part.positions) positions.push_back(start + position);
      start += width_of(part.positions);
    }
    if (parts == node.inputs) return std::nullopt;
    return give({graph_.concat(std::move(parts), axis), std::move(positions)});
  }

  Replacement map(const Node& node) {
    const ir::Link* link = sole_link(&node);
    const int64_t count = channels(node.outputs[0]);
    const auto is_spread = [&](ValueId id) { return spreads_.contains(id) && channels(id) == count; };
    const auto leader = std::ranges::find_if(node.inputs, is_spread);
    const std::optional<Spread> first = leader != node.inputs.end() ? spread_of(*leader) : std::nullopt;
    if (link == nullptr || !is_harmless(link->fn) || !first || count == 1) return std::nullopt;
    const Positions positions = tight(*first, kLittleGrowth).positions;
    std::vector<ValueId> inputs = node.inputs;
    for (ValueId& id : inputs) {
      if (graph_.rank(id) == 0 || graph_.shape(id).back() == 1) continue;
      const std::optional<Spread> own = spread_of(id);
      if (!own && !graph_.is_constant(id)) return std::nullopt;
      id = own ? moved_to(graph_, *own, positions) : scattered(graph_, id, graph_.rank(id) - 1, positions);
    }
    if (inputs == node.inputs) return std::nullopt;
    return give({graph_.add(node.op, std::move(inputs)), positions});
  }

  // The end of a chain that keeps the pixels in order, and may shuffle their channels.
  Replacement reshape(const Node& node) {
    const View view(graph_, node.outputs[0]);
    const int64_t count = channels(node.outputs[0]);
    const std::optional<Spread> x = spread_of(view.base());
    View::Loops loops = view.loops();
    if (!x || x->positions.size() != count || loops.empty() ||
        (loops.size() == 1 && !spreads_.contains(view.base())))
      return std::nullopt;
    // The first loop holds the pixels, and perhaps the outermost of the channels' loops too.
    const int64_t pixels = graph_.size(view.base()) / count;
    if (pixels > 1 && (loops[0].extent % pixels != 0 || loops[0].extent * loops[0].stride != pixels * count))
      return std::nullopt;
    loops[0].extent /= pixels;
    Positions positions(count);
    for (int64_t channel = 0; channel < count; ++channel) {
      int64_t source = 0, rest = channel;
      for (auto loop = loops.rbegin(); loop != loops.rend(); rest /= loop++->extent)
        source += rest % loop->extent * loop->stride;
      positions[channel] = x->positions[source];
    }
    Shape shape = graph_.shape(node.outputs[0]);
    shape.back() = channels(x->wide);
    return give({graph_.reshape(x->wide, shape), std::move(positions)});
  }

  // A pointwise layer reads gaps at little cost, since memory is its limit.
  static constexpr double kLittleGrowth = 1.35, kMuchGrowth = 2.3;

  Rewriter& graph_;
  std::set<ValueId> wanted_;
  std::map<ValueId, std::vector<int64_t>> cuts_;  // Where readers split the channels.
  std::map<ValueId, int> readers_of_gaps_;
  std::map<ValueId, Spread> spreads_;
};

}  // namespace

void pad_channels(Rewriter& graph) { Padder(graph).run(); }

}  // namespace darter::passes
