#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/format.h"
#include "onnx/file/file.h"

namespace darter::onnx {
namespace {

using Names = std::vector<Name>;
constexpr int kNoNode = -1;

// Maps each name that the graph defines to its node.
std::unordered_map<Name, int> find_producers(const Graph& graph) {
  std::unordered_map<Name, int> producers;
  for (const Declaration& input : graph.inputs) {
    if (!producers.emplace(input.name, kNoNode).second) fail("two inputs are named '{}'", input.name);
  }
  for (const Constant& initializer : graph.initializers) producers.emplace(initializer.name, kNoNode);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const Name output : graph.nodes[index].outputs) {
      if (!output.empty() && !producers.emplace(output, index).second) {
        fail("node '{}' writes '{}', which is already defined", graph.nodes[index].label, output);
      }
    }
  }
  return producers;
}

// Keeps the file's order where that can run. The search has its own stack, since chains may be very long.
std::vector<int> running_order(const Graph& graph, const std::vector<Names>& reads,
                               const std::unordered_map<Name, int>& producers) {
  enum State : uint8_t { kNew, kOpen, kPlaced };
  std::vector<State> states(graph.nodes.size(), kNew);
  std::vector<size_t> visited_reads(graph.nodes.size());
  std::vector<int> order, stack;
  for (size_t root = 0; root < graph.nodes.size(); ++root) {
    if (states[root] == kNew) stack.push_back(static_cast<int>(root));
    while (!stack.empty()) {
      const int node = stack.back();
      states[node] = kOpen;
      if (visited_reads[node] == reads[node].size()) {
        states[node] = kPlaced;
        order.push_back(node);
        stack.pop_back();
        continue;
      }
      const auto producer = producers.find(reads[node][visited_reads[node]++]);
      if (producer == producers.end() || producer->second == kNoNode) continue;
      if (states[producer->second] == kOpen) {
        fail("the graph has a cycle through '{}' and node '{}'", producer->first, graph.nodes[node].label);
      }
      if (states[producer->second] == kNew) stack.push_back(producer->second);
    }
  }
  return order;
}

// Gives the names that the graph takes from the graphs around it.
Names arrange_nested(Graph& graph) {
  const std::unordered_map<Name, int> producers = find_producers(graph);
  std::vector<Names> reads;
  for (const Node& node : graph.nodes) {
    Names& names = reads.emplace_back(node.inputs);
    for (const Attribute& attribute : node.attributes) {
      if (!attribute.graph) continue;
      for (const Name captured : arrange_nested(*attribute.graph)) names.push_back(captured);
    }
    std::erase(names, Name());
  }
  const std::vector<int> order = running_order(graph, reads, producers);

  std::unordered_set<Name> needed;
  for (const Declaration& output : graph.outputs) needed.insert(output.name);
  std::vector<Node> kept;
  for (auto index = order.rbegin(); index != order.rend(); ++index) {
    Node& node = graph.nodes[*index];
    bool is_needed = false;
    for (Name& output : node.outputs) {
      if (!needed.contains(output)) output = {};
      is_needed |= !output.empty();
    }
    if (!is_needed) continue;
    needed.insert(reads[*index].begin(), reads[*index].end());
    kept.push_back(std::move(node));
  }
  std::reverse(kept.begin(), kept.end());
  graph.nodes = std::move(kept);
  std::erase_if(graph.initializers,
                [&](const Constant& constant) { return !needed.contains(constant.name); });

  Names captured;
  for (const Name name : needed) {
    if (!producers.contains(name)) captured.push_back(name);
  }
  return captured;
}

}  // namespace

std::vector<Name> captured_names(Graph& graph) { return arrange_nested(graph); }

void arrange(Graph& graph) {
  const Names undefined = arrange_nested(graph);
  if (!undefined.empty())
    fail("the graph reads '{}', which no node, input or initializer defines", undefined[0]);
}

}  // namespace darter::onnx
