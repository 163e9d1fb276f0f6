#include "onnx/script/script.h"

#include <algorithm>
#include <functional>

#include "onnx/control.h"
#include "onnx/script/flatten.h"
#include "onnx/script/flow.h"

namespace darter::onnx {
namespace {

using Nodes = std::vector<const Node*>;

// A step awaits those that make its inputs, and the other readers of what it releases.
void link(std::span<Step> stretch) {
  std::unordered_map<Slot, int> makers;
  std::unordered_map<Slot, std::vector<int>> readers;
  for (int index = 0; index < stretch.size(); ++index) {
    Step& step = stretch[index];
    std::set<int> awaited;
    for (const Slot slot : step.released) awaited.insert(readers[slot].begin(), readers[slot].end());
    for (const Slot slot : step.inputs) {
      if (slot != kNoSlot && makers.contains(slot)) awaited.insert(makers[slot]);
      readers[slot].push_back(index);
    }
    for (const Slot slot : step.outputs) makers[slot] = index;
    for (const int earlier : awaited) stretch[earlier].awaiting.push_back(index);
    step.awaited = static_cast<int>(awaited.size());
  }
  stretch[0].stretch = stretch.size();
}

void mark_stretches(std::vector<Step>& steps) {
  constexpr int kShortest = 64;  // Fewer are over before another thread has woken.
  for (auto first = steps.begin(); first != steps.end();) {
    const auto end = std::find_if_not(first, steps.end(), std::mem_fn(&Step::is_plain));
    if (end - first >= kShortest) link({first, end});
    first = std::find_if(end, steps.end(), std::mem_fn(&Step::is_plain));
  }
}

class Writer {
 public:
  explicit Writer(const Flat& flat) : flat_(flat), flow_(flat) {
    for (const Constant& constant : flat.graph.initializers)
      initializers_[flat.slot(constant.name)] = &constant;
  }

  Block block_of(const Graph& graph, size_t carried = 0) {
    Block block{&graph};
    for (const Declaration& input : graph.inputs) block.inputs.push_back(flat_.slot(input.name));
    for (const Declaration& output : graph.outputs) block.outputs.push_back(flat_.slot(output.name));
    if (std::count(block.outputs.begin(), block.outputs.end(), kNoSlot) > 0) fail("an output has no name");
    host_reads_.insert(block.outputs.begin(), block.outputs.end());

    Readers readers;
    for (const Node& node : graph.nodes) {
      for (const Slot slot : flow_.of(node).reads) readers[slot].push_back(&node);
    }
    for (const Slot slot : block.outputs) readers[slot].push_back(nullptr);
    const std::set<const Node*> on_device = flow_.device_nodes(graph);
    std::set<const Node*> extending;
    for (size_t index = 0; index < carried; ++index) {
      const Node* concat = extension_of(block.inputs[2 + index], block.outputs[1 + index], readers);
      if (concat == nullptr || on_device.contains(concat)) continue;
      extending.insert(concat);
      block.extended.insert(index);
      host_reads_.insert(block.outputs[1 + index] = flat_.slot(concat->inputs[1]));
    }

    for (const Nodes& group : groups_of(graph, on_device)) {
      if (on_device.contains(group[0])) {
        block.steps.push_back(region_step(group, readers));
      } else if (!extending.contains(group[0])) {
        block.steps.push_back(host_step(*group[0]));
        const Slots& inputs = block.steps.back().inputs;
        host_reads_.insert(inputs.begin(), inputs.end());
      }
    }
    mark_releases(block);
    // A loop's threads share its iterations instead.
    if (carried == 0) mark_stretches(block.steps);
    return block;
  }

  Block constants() {
    Block block;
    host_reads_.erase(kNoSlot);
    for (const Node* node : fixed_sources(host_reads_)) block.steps.push_back(host_step(*node));
    return block;
  }

 private:
  // A null reader is the graph's output.
  using Readers = std::unordered_map<Slot, Nodes>;

  // Exporters build a list by joining each new row to all before it, which would take quadratic time.
  const Node* extension_of(Slot before, Slot after, Readers& readers) const {
    const Node* node = flow_.producer(after);
    if (node == nullptr || node->type != "Concat" || node->inputs.size() != 2 || node->inputs[1].empty())
      return nullptr;
    const Attribute* axis = node->find("axis");
    const bool extends = axis != nullptr && axis->ints == Shape{0} && flat_.slot(node->inputs[0]) == before;
    return extends && readers[before].size() == 1 && readers[after].size() == 1 ? node : nullptr;
  }

  // The regions and the host's single nodes, in an order in which they can run. Device and host take turns,
  // and each node goes into the first turn in which its inputs are there.
  std::vector<Nodes> groups_of(const Graph& graph, const std::set<const Node*>& on_device) const {
    std::unordered_map<const Node*, int> turns;
    std::unordered_map<const Node*, const Node*> joined;
    const auto first_of = [&](const Node* node) {
      while (joined[node] != node) node = joined[node] = joined[joined[node]];
      return node;
    };
    const Node* first_planned = nullptr;
    const auto join = [&](const Node* a, const Node* b) {
      const Node *one = first_of(a), *other = first_of(b);
      joined[std::max(one, other)] = std::min(one, other);
    };
    for (const Node& node : graph.nodes) {
      if (flow_.of(node).fixed) continue;
      Nodes sources;
      int turn = 0;
      for (const Slot slot : flow_.of(node).reads) {
        if (turns.contains(flow_.producer(slot)))
          turn = std::max(turn, turns[sources.emplace_back(flow_.producer(slot))]);
      }
      const bool planned = on_device.contains(&node);
      if (planned != (turn % 2 == 0)) ++turn;
      turns[&node] = turn;
      joined[&node] = &node;
      if (turn == 0 && &graph == &flat_.graph)
        sources = {first_planned = first_planned ? first_planned : &node};
      for (const Node* source : sources) {
        if (planned && turns[source] == turn) join(source, &node);
      }
    }
    std::map<std::pair<int, const Node*>, Nodes> ordered;
    for (const Node& node : graph.nodes) {
      if (turns.contains(&node)) ordered[{turns[&node], first_of(&node)}].push_back(&node);
    }
    std::vector<Nodes> groups;
    groups.reserve(ordered.size());
    for (auto& entry : ordered) groups.push_back(std::move(entry.second));
    return groups;
  }

  // The fixed nodes that these slots come from, in running order. Adds the slots that those read.
  Nodes fixed_sources(std::set<Slot>& slots) const {
    Nodes nodes;
    for (auto slot = slots.end(); slot != slots.begin();) {
      const Node* node = flow_.producer(*--slot);
      if (node == nullptr || !flow_.of(*node).fixed || (!nodes.empty() && nodes.back() == node)) continue;
      nodes.push_back(node);
      slots.insert(flow_.of(*node).reads.begin(), flow_.of(*node).reads.end());
    }
    std::reverse(nodes.begin(), nodes.end());
    return nodes;
  }

  Declaration declaration_of(Slot slot) const {
    const std::string& name = flat_.names[slot];
    return {.name = name, .signature = {name.substr(0, name.rfind('#'))}};
  }

  Step region_step(const Nodes& nodes, Readers& readers) const {
    const std::set<const Node*> members(nodes.begin(), nodes.end());
    std::set<Slot> reads, rows, whole;
    bool by_rows = flow_.of(*nodes[0]).varies;
    for (const Node* node : nodes) {
      by_rows &= flow_.works_by_rows(*node);
      const Slots& slots = flow_.of(*node).reads;
      reads.insert(slots.begin(), slots.end());
      for (size_t input = 0; input < slots.size(); ++input) {
        const bool is_whole = node->type == "RoiAlign" && (input == 0 || input == 3);
        (is_whole ? whole : rows).insert(slots[input]);
        by_rows &= !is_whole || !members.contains(flow_.producer(slots[input]));
      }
    }
    const auto region = std::make_shared<Region>();
    Graph& graph = region->graph;
    Step step{.region = region};
    for (const Node* node : fixed_sources(reads)) graph.nodes.push_back(*node);
    for (const Slot slot : reads) {
      if (initializers_.contains(slot)) graph.initializers.push_back(*initializers_.at(slot));
      if (flow_.of(slot).fixed || members.contains(flow_.producer(slot))) continue;
      step.inputs.push_back(slot);
      graph.inputs.push_back(declaration_of(slot));
      region->row_inputs.push_back(rows.contains(slot));
      by_rows &= rows.contains(slot) != whole.contains(slot);
    }
    if (!by_rows) region->row_inputs.clear();
    for (const Node* node : nodes) {
      graph.nodes.push_back(*node);
      for (const Name output : node->outputs) {
        const Nodes& all = readers[flat_.slot(output)];
        if (std::all_of(all.begin(), all.end(), [&](const Node* reader) { return members.contains(reader); }))
          continue;
        graph.outputs.push_back(declaration_of(step.outputs.emplace_back(flat_.slot(output))));
      }
    }
    return step;
  }

  Step host_step(const Node& node) {
    Step step{&node};
    std::set<std::string> unsupported;
    add_unsupported(node, unsupported);
    if (unsupported.empty()) step.row = find_operator(node);
    for (const Name input : node.inputs) step.inputs.push_back(flat_.slot(input));
    for (const Name output : node.outputs) step.outputs.push_back(flat_.slot(output));
    if (!is_control(node)) return step;
    if (node.type == "Scan")
      fail("node '{}' (Scan): a size in its body depends on the data; export it as a Loop", node.label);
    const bool loop = node.type == "Loop";
    for (const Name name :
         loop ? std::vector<Name>{"body"} : std::vector<Name>{"then_branch", "else_branch"}) {
      const Attribute* body = node.find(name);
      if (body == nullptr || !body->graph || (!loop && !body->graph->inputs.empty()))
        fail("node '{}' ({}) has no valid {}", node.label, node.type, name);
      step.blocks.push_back(block_of(*body->graph, loop ? carried_count(node, *body->graph) : 0));
    }
    return step;
  }

  void mark_releases(Block& block) const {
    std::set<Slot> own(block.inputs.begin(), block.inputs.end());
    for (const Step& step : block.steps) own.insert(step.outputs.begin(), step.outputs.end());
    own.erase(kNoSlot);
    for (const Slot slot : block.outputs) {
      if (own.erase(slot) > 0) block.released.push_back(slot);
    }
    for (auto step = block.steps.rbegin(); step != block.steps.rend(); ++step) {
      for (const Slot slot : step->node != nullptr ? flow_.of(*step->node).reads : step->inputs) {
        if (own.erase(slot) > 0) step->released.push_back(slot);
      }
    }
    block.released.insert(block.released.end(), own.begin(), own.end());
  }

  const Flat& flat_;
  const Flow flow_;
  std::unordered_map<Slot, const Constant*> initializers_;
  std::set<Slot> host_reads_;
};

}  // namespace

Script make_script(const File& file) {
  Script script{flatten(file)};
  Writer writer(*script.flat);
  script.main = writer.block_of(script.flat->graph);
  script.constants = writer.constants();
  return script;
}

std::vector<std::string> ends_of_first_part(const File& file) {
  const Script script = make_script(file);
  if (script.main.steps.empty() || !script.main.steps[0].region) return {};
  std::set<Name> outside_functions;
  for (const Node& node : file.graph.nodes)
    outside_functions.insert(node.outputs.begin(), node.outputs.end());
  const Flow flow(*script.flat);
  std::vector<std::string> names;
  for (const Declaration& output : script.main.steps[0].region->graph.outputs) {
    const Dependence& dependence = flow.of(script.flat->slot(output.name));
    if (dependence.data && !dependence.varies && outside_functions.contains(output.signature.name))
      names.push_back(output.signature.name);
  }
  return names;
}

}  // namespace darter::onnx
