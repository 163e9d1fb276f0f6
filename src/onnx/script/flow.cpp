#include "onnx/script/flow.h"

#include <algorithm>

#include "onnx/control.h"

namespace darter::onnx {
namespace {

bool is_among(Name type, std::initializer_list<Name> types) {
  return std::find(types.begin(), types.end(), type) != types.end();
}

// Whether the elements of that input decide a size or a setting.
bool decides(Name type, size_t input) {
  if (is_among(type, {"ConstantOfShape", "If", "NonZero", "Range", "RoiSamples", "Unique"})) return true;
  if (is_among(type,
               {"AffineGrid", "CenterCropPad", "Col2Im", "Compress", "CumProd", "CumSum", "Dropout", "Expand",
                "Reshape", "Resize", "Slice", "Split", "Squeeze", "Tile", "TopK", "Unsqueeze", "Upsample"}) ||
      type.starts_with("Reduce")) {
    return input > 0;
  }
  if (type == "OneHot" || type == "Pad") return input == 1 || input == 3;
  return type == "MaxUnpool" ? input == 2 : is_among(type, {"GRU", "LSTM"}) && input == 4;
}

bool is_image_layer(Name type) {
  return is_among(type, {"Conv", "ConvTranspose", "FusedConv", "QLinearConv", "InstanceNormalization",
                         "GroupNormalization"}) ||
         type.ends_with("Pool");
}

// The host would be far slower at these than a device.
bool is_heavy(const Node& node) {
  return is_image_layer(node.type) || !node.domain.empty() ||
         is_among(node.type, {"Attention", "ConvInteger", "DeformConv", "Einsum", "Gemm", "GridSample", "GRU",
                              "LSTM", "MatMul", "MatMulInteger", "QLinearMatMul", "RoiAlign", "Scan"});
}

bool has_value(const Node& node, Name attribute, int64_t value) {
  const Attribute* found = node.find(attribute);
  return found != nullptr && found->ints == Shape{value};
}

}  // namespace

Flow::Flow(const Flat& flat) : flat_(flat), slots_(flat.names.size()), producers_(flat.names.size()) {
  Slots reads;
  analyse(flat.graph, reads);
}

bool Flow::is_cut(const Node& node) const {
  const Operator* row = find_operator(node);
  // A node that Darter lacks is an error only once it is reached, which the host knows.
  if (row == nullptr || is_among(node.type, {"Loop", "NonMaxSuppression"})) return true;
  if (row->lower == nullptr && !is_control(node)) return true;
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const Slot slot = flat_.slot(node.inputs[input]);
    if (slot != kNoSlot && of(slot).data && decides(node.type, input)) return true;
  }
  return false;
}

bool Flow::analyse(const Graph& graph, Slots& reads) {
  const bool nested = &graph != &flat_.graph;
  for (const Declaration& input : graph.inputs) {
    if (!input.name.empty()) slots_[flat_.slot(input.name)] = {false, true, nested};
  }
  std::set<Slot> read, defined;
  bool has_cut = false;
  for (const Node& node : graph.nodes) {
    NodeFlow flow;
    flow.cut = is_cut(node);
    for (const Name input : node.inputs) flow.reads.push_back(flat_.slot(input));
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph) flow.cut |= analyse(*attribute.graph, flow.reads);
    }
    std::erase(flow.reads, kNoSlot);
    flow.fixed = !flow.cut && !is_control(node);
    flow.data = flow.varies = flow.cut;
    for (const Slot slot : flow.reads) {
      flow.fixed &= of(slot).fixed;
      flow.data |= of(slot).data && node.type != "Shape" && node.type != "Size";
      flow.varies |= of(slot).varies;
    }
    for (const Name output : node.outputs) {
      if (output.empty()) continue;
      slots_[flat_.slot(output)] = {flow.fixed, flow.data, flow.varies};
      producers_[flat_.slot(output)] = &node;
      defined.insert(flat_.slot(output));
    }
    read.insert(flow.reads.begin(), flow.reads.end());
    has_cut |= flow.cut;
    nodes_[&node] = std::move(flow);
  }
  for (const Declaration& input : graph.inputs) defined.insert(flat_.slot(input.name));
  for (const Declaration& output : graph.outputs) read.insert(flat_.slot(output.name));
  std::set_difference(read.begin(), read.end(), defined.begin(), defined.end(), std::back_inserter(reads));
  return has_cut;
}

// Scatters gather up rows of several counts, as after RoiAlign on each level of a pyramid. Within a region,
// each mixture of counts would need a plan.
bool Flow::is_barrier(const Node& node) const {
  const NodeFlow& flow = of(node);
  return flow.cut || node.type == "If" || (node.type.starts_with("Scatter") && flow.data);
}

bool Flow::works_by_rows(const Node& node) const {
  const Operator* row = find_operator(node);
  if (row == nullptr || node.inputs.empty() || (node.outputs.size() > 1 && !node.outputs[1].empty()))
    return false;
  if (row->element_wise || node.type == "RoiAlign") return true;
  if (!std::all_of(node.inputs.begin() + 1, node.inputs.end(), [&](Name name) { return is_fixed(name); }))
    return false;
  if (node.type == "Flatten") return node.find("axis") == nullptr || has_value(node, "axis", 1);
  if (node.type == "Softmax") return has_value(node, "axis", 1) || has_value(node, "axis", -1);
  if (node.type.ends_with("Gemm")) return !has_value(node, "transA", 1);
  if (node.type == "BatchNormalization") return !has_value(node, "training_mode", 1);
  return is_image_layer(node.type) || is_among(node.type, {"MatMul", "Reshape", "Resize"});
}

// Whatever comes before the first cut makes one region. After a cut, sizes change from run to run, and the
// arithmetic on a few boxes is not worth a plan for each. So regions then hold the heavy nodes, what lies
// between them, and the neighbours that can share their padded rows.
std::set<const Node*> Flow::device_nodes(const Graph& graph) const {
  struct Place {
    int barriers = 0;  // On the longest path to it.
    bool after_heavy = false, before_heavy = false;
    std::vector<const Node*> readers;
  };
  std::set<const Node*> chosen;
  std::unordered_map<const Node*, Place> places;
  std::vector<const Node*> open;
  for (const Node& node : graph.nodes) {
    if (of(node).fixed) continue;
    if (&graph == &flat_.graph && !of(node).varies) {
      chosen.insert(&node);
      continue;
    }
    Place place;
    for (const Slot slot : of(node).reads) {
      const auto source = places.find(producer(slot));
      if (source == places.end()) continue;
      source->second.readers.push_back(&node);
      if (source->second.barriers > place.barriers) place = {source->second.barriers};
      place.after_heavy |= source->second.barriers == place.barriers && source->second.after_heavy;
    }
    if (is_barrier(node)) {
      place = {place.barriers + 1};
    } else {
      place.before_heavy = is_heavy(node);
      place.after_heavy |= place.before_heavy;
      open.push_back(&node);
    }
    places[&node] = std::move(place);
  }

  for (auto node = open.rbegin(); node != open.rend(); ++node) {
    Place& place = places[*node];
    for (const Node* reader : place.readers)
      place.before_heavy |= places[reader].barriers == place.barriers && places[reader].before_heavy;
    const auto is_layer = [&](const Node* reader) {
      return chosen.contains(reader) && reader->type != "RoiAlign";
    };
    const bool leads = is_among((*node)->type, {"Flatten", "Reshape"}) && works_by_rows(**node) &&
                       !place.readers.empty() &&
                       std::all_of(place.readers.begin(), place.readers.end(), is_layer);
    if (leads || (place.after_heavy && place.before_heavy)) chosen.insert(*node);
  }
  for (const Node* node : open) {
    const auto is_at_hand = [&](Slot slot) {
      return of(slot).fixed || (places.contains(producer(slot)) && chosen.contains(producer(slot)));
    };
    const Slots& reads = of(*node).reads;
    if (node->type != "Reshape" && works_by_rows(*node) &&
        std::all_of(reads.begin(), reads.end(), is_at_hand))
      chosen.insert(node);
  }
  return chosen;
}

}  // namespace darter::onnx
