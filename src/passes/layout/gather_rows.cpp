// Windows, rolls, mirrored borders and depth-to-space move whole rows of channels, often in several copies.
// This works out where each row comes from and makes one Gather, which a back end can take into a Norm.
#include <algorithm>
#include <map>
#include <numeric>

#include "passes/list.h"
#include "passes/maps.h"
#include "passes/view.h"

namespace darter::passes {
namespace {

// A shorter row would cost little more than its index.
constexpr int64_t kShortestRow = 8;
constexpr int64_t kMostRows = 1 << 23;
// Bounds the nodes that are visited for one value.
constexpr int kMostVisits = 256;
constexpr int32_t kZeros = -1;

using Table = std::vector<int32_t>;

// A value as rows of another.
struct Trace {
  ValueId source = -1;  // Or -1, if it holds only zeros.
  int copies = 0;       // That the nodes make one after the other.
  bool shared = false;  // The last copy is needed anyway, by another reader.
  Table table;          // By row of the value. It is empty unless it was asked for.
};

class Tracer {
 public:
  Tracer(Rewriter& graph, int64_t width, bool tabulates)
      : graph_(graph), width_(width), tabulates_(tabulates) {}

  Trace trace(ValueId id) {
    const Node* node = ++visits_ < kMostVisits ? graph_.producer(id) : nullptr;
    std::optional<Trace> found;
    if (node != nullptr && (node->as<ir::Reshape>() || node->as<ir::Transpose>())) found = through_view(id);
    if (node != nullptr && node->as<ir::Slice>()) found = through_slice(*node);
    if (node != nullptr && node->as<ir::Concat>()) found = through_concat(*node);
    if (node != nullptr && node->as<ir::Gather>()) found = through_gather(*node);
    if (found) return std::move(*found);
    const bool zeros = uniform_value(graph_, id) == 0.0F;
    Trace own{.source = zeros ? -1 : id};
    if (tabulates_) own.table.assign(graph_.size(id) / width_, kZeros);
    if (!zeros) std::iota(own.table.begin(), own.table.end(), 0);
    return own;
  }

 private:
  // Follows a node that copies nothing by itself.
  Trace behind(ValueId id) {
    Trace found = trace(id);
    found.shared |= graph_.readers(id) > 1;
    return found;
  }

  // The extents, strides and offset count rows.
  void walk(Trace& found, Shape extents, Strides strides, int64_t offset) const {
    if (!tabulates_) return;
    const Array all = Array::borrow(DType::i32, {std::ssize(found.table)}, found.table.data(), nullptr);
    Table walked(element_count(extents));
    all.view(std::move(extents), std::move(strides), offset).copy_to(DType::i32, walked.data());
    found.table = std::move(walked);
  }

  std::optional<Trace> through_view(ValueId id) {
    const View view(graph_, id);
    const View::Loops& loops = view.loops();
    if (loops.empty() || loops.back().stride != 1 || loops.back().extent % width_ != 0) return std::nullopt;
    Trace found = behind(view.base());
    if (loops.size() == 1) return found;
    const auto axes = view.axes();
    if (!axes || std::ranges::any_of(*axes, [](const View::Loops& own) { return own.size() > 1; })) {
      ++found.copies;
      found.shared = false;
    }
    Shape extents;
    Strides strides;
    for (const View::Loop& loop : loops) {
      extents.push_back(loop.stride == 1 ? loop.extent / width_ : loop.extent);
      strides.push_back(loop.stride == 1 ? 1 : loop.stride / width_);
    }
    walk(found, std::move(extents), std::move(strides), 0);
    return found;
  }

  std::optional<Trace> through_slice(const Node& node) {
    const ir::Slice slice = *node.as<ir::Slice>();
    Shape whole = graph_.shape(node.inputs[0]), part = slice.shape;
    int64_t inner = 1;
    while (!part.empty() && part.back() == whole.back() && slice.steps[part.size() - 1] == 1) {
      inner *= part.back();
      part.pop_back();
      whole.pop_back();
    }
    if (inner % width_ != 0) return std::nullopt;
    whole.push_back(inner / width_);
    part.push_back(inner / width_);
    Strides strides = dense_strides(whole);
    int64_t offset = 0;
    for (size_t axis = 0; axis + 1 < part.size(); ++axis) {
      offset += slice.starts[axis] * strides[axis];
      if (part[axis] > 1) strides[axis] *= slice.steps[axis];
    }
    Trace found = behind(node.inputs[0]);
    walk(found, std::move(part), std::move(strides), offset);
    return found;
  }

  std::optional<Trace> through_concat(const Node& node) {
    const int axis = node.as<ir::Concat>()->axis;
    const AxisSplit split = split_at(graph_.shape(node.outputs[0]), axis, axis);
    if (split.inner % width_ != 0) return std::nullopt;
    Trace found;
    std::vector<Table> tables;
    int real_parts = 0;
    for (const ValueId id : node.inputs) {
      if (graph_.size(id) == 0) continue;
      Trace part = trace(id);
      if (part.source >= 0 && found.source >= 0 && part.source != found.source) return std::nullopt;
      real_parts += part.source >= 0 ? 1 : 0;
      found.source = std::max(found.source, part.source);
      found.copies = std::max(found.copies, part.copies);
      tables.push_back(std::move(part.table));
    }
    // Between borders of zeros, a value is written in place.
    found.copies += real_parts > 1 ? 1 : 0;
    for (int64_t outer = 0; tabulates_ && outer < split.outer; ++outer) {
      for (const Table& table : tables) {
        const int64_t run = std::ssize(table) / split.outer;
        found.table.insert(found.table.end(), table.begin() + outer * run, table.begin() + (outer + 1) * run);
      }
    }
    return found;
  }

  std::optional<Trace> through_gather(const Node& node) {
    const Shape data = graph_.shape(node.inputs[0]);
    if (!graph_.is_constant(node.inputs[1]) || data[2] % width_ != 0) return std::nullopt;
    Trace found = trace(node.inputs[0]);
    ++found.copies;
    found.shared = false;
    if (!tabulates_) return found;
    const std::vector<int64_t> indices = graph_.constant_of(node.inputs[1]).ints();
    const int64_t run = data[2] / width_, picks = std::ssize(indices) / data[0];
    Table table(indices.size() * run, kZeros);
    for (int64_t i = 0; i < indices.size(); ++i) {
      if (indices[i] < 0 && node.as<ir::Gather>()->pads) continue;
      const int64_t row = std::clamp<int64_t>(indices[i] + (indices[i] < 0 ? data[1] : 0), 0, data[1] - 1);
      std::copy_n(&found.table[(i / picks * data[1] + row) * run], run, &table[i * run]);
    }
    found.table = std::move(table);
    return found;
  }

  Rewriter& graph_;
  int64_t width_;
  bool tabulates_;
  int visits_ = 0;
};

// Whether each of so many images takes the same rows of its own.
bool repeats(const Table& table, int64_t rows, int64_t images) {
  if (rows % images != 0 || table.size() % images != 0) return false;
  const int64_t picks = std::ssize(table) / images, own = rows / images;
  for (int64_t image = 0; image < images; ++image) {
    for (int64_t i = 0; i < picks; ++i) {
      if (table[i] >= own || table[image * picks + i] != (table[i] < 0 ? kZeros : table[i] + image * own))
        return false;
    }
  }
  return true;
}

ValueId emit(Rewriter& graph, ValueId id) {
  const int64_t width = graph.shape(id).back();
  Trace found = Tracer(graph, width, true).trace(id);
  const int64_t rows = graph.size(found.source) / width;
  int64_t images = std::gcd(graph.shape(found.source)[0], graph.shape(id)[0]);
  if (!repeats(found.table, rows, images)) images = 1;
  const int64_t picks = std::ssize(found.table) / images;
  found.table.resize(picks);
  const ValueId indices = graph.constant(Array::of<int32_t>({1, picks}, found.table));
  const ir::Gather gather{.pads = std::ranges::min(found.table) == kZeros};
  const ValueId data = reshaped(graph, found.source, {images, rows / images, width});
  return graph.reshape(graph.add(gather, {data, graph.broadcast(indices, {images, picks})}), graph.shape(id));
}

bool is_worth_gathering(Rewriter& graph, const Node& reader, ValueId id) {
  const Node* last = graph.producer(id);
  if (last == nullptr || !is_float(graph.dtype(id)) || graph.rank(id) < 2 || graph.size(id) == 0)
    return false;
  const int64_t width = graph.shape(id).back();
  if (width < kShortestRow || graph.size(id) / width > kMostRows) return false;
  const Trace found = Tracer(graph, width, false).trace(id);
  if (found.copies == 0 || found.shared || found.source < 0 || graph.is_constant(found.source) ||
      graph.size(found.source) / width > kMostRows) {
    return false;
  }
  if (found.copies > 1) return true;
  if (graph.made_by<ir::Gather>(View(graph, id).base()) != nullptr) return false;
  // One copy is worth it only if a Norm can make it in passing, or if a Concat would copy its result again.
  return graph.made_by<ir::Norm>(found.source) != nullptr || reader.as<ir::Norm>() ||
         computes(&reader, ir::Fn::add) || (reader.as<ir::Concat>() && last->as<ir::Reshape>());
}

// Whether the node may be a link in a longer chain, whose end will be gathered instead.
bool moves_rows(Rewriter& graph, const Node& node) {
  const auto* concat = node.as<ir::Concat>();
  return is_view(node) || (node.as<ir::Gather>() && graph.is_constant(node.inputs[1])) ||
         (concat != nullptr && concat->axis + 1 < graph.rank(node.outputs[0]));
}

}  // namespace

void gather_rows(Rewriter& graph) {
  std::map<ValueId, ValueId> gathered;
  graph.apply([&](Rewriter& /*graph*/, const Node& node) -> Replacement {
    if (moves_rows(graph, node)) return std::nullopt;
    std::vector<ValueId> inputs = node.inputs;
    for (ValueId& id : inputs) {
      if (!gathered.contains(id) && is_worth_gathering(graph, node, id)) gathered[id] = emit(graph, id);
      if (gathered.contains(id)) id = gathered[id];
    }
    return inputs == node.inputs ? Replacement() : graph.add(node.op, std::move(inputs));
  });
}

}  // namespace darter::passes
