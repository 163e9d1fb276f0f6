#include "onnx/ops/sequence.h"

#include "onnx/compose.h"

namespace darter::onnx {
namespace {

Tensors items_of(const Call& call) {
  if (!call.has_input(0) || !call.inputs[0].items) fail("input 0 must be a sequence");
  return *call.inputs[0].items;
}

// Without the input, the last of the places.
int64_t position(const Call& call, size_t input, const Tensors& items, int64_t places) {
  const int64_t written = call.has_input(input) ? call.known_int(input) : places - 1;
  const int64_t place = written < 0 ? written + std::ssize(items) : written;
  if (place < 0 || place >= places) fail("position {} lies outside a sequence of {}", written, items.size());
  return place;
}

Tensors split(Builder& b, const Call& call) {
  const int axis = call.axis(0);
  const int64_t extent = call.shape(0)[axis];
  Shape sizes;
  if (call.has_input(1) && call.rank(1) > 0) {
    sizes = call.known(1).ints();
  } else {
    const int64_t each = call.has_input(1) ? call.known_int(1) : 1;
    if (each < 1) fail("it cannot split into parts of {}", each);
    bounded(extent / each, 0, "the number of parts");
    for (int64_t rest = extent; rest > 0; rest -= each) sizes.push_back(std::min(each, rest));
  }
  const auto refuse = [&] { fail("cannot split a dimension of {} into {}", extent, to_string(sizes)); };
  Shape squeezed = call.shape(0);
  squeezed.erase(squeezed.begin() + axis);
  Tensors items;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > extent - start) refuse();
    const ValueId part = b.slice(call.input(0), axis, start, size);
    items.push_back({call.has_input(1) || call.flag("keepdims", true) ? part : b.reshape(part, squeezed)});
    start += size;
  }
  if (start != extent) refuse();
  return items;
}

ValueId join(Builder& b, const Call& call) {
  const Tensors items = items_of(call);
  if (items.empty()) fail("the sequence is empty");
  const bool stacks = call.flag("new_axis");
  const int rank = b.rank(items[0].id);
  const int axis = normal_axis(call.integer("axis"), stacks ? rank + 1 : rank);
  Values parts;
  for (const Tensor& item : items) {
    if (b.rank(item.id) != rank) fail("the tensors of the sequence differ in rank");
    parts.push_back(stacks ? unsqueeze(b, item.id, axis) : item.id);
  }
  return concat(b, parts, axis);
}

// An optional value is either there or left out, which is known when it is lowered.
Values optional_element(Builder& /*b*/, const Call& call) { return {call.input(0)}; }

Values has_element(Builder& b, const Call& call) {
  return {b.scalar(call.has_input(0) ? 1 : 0, DType::boolean)};
}

}  // namespace

Tensor make_sequence(Builder& b, Tensors items) {
  return {.id = b.scalar(0), .items = std::make_shared<Tensors>(std::move(items))};
}

bool passes_sequence(const Call& call) {
  return call.has_input(0) && call.inputs[0].items && call.node.type == "Identity";
}

Tensors lower_sequence(Builder& b, const Call& call) {
  const Name type = call.node.type;
  if (type == "ConcatFromSequence") return {{join(b, call)}};
  if (type == "SplitToSequence") return {make_sequence(b, split(b, call))};
  Tensors items;
  if (type == "SequenceConstruct") {
    for (const ValueId id : call.all_inputs()) items.push_back({id});
  } else if (type != "SequenceEmpty") {
    items = items_of(call);
  }
  const int64_t length = std::ssize(items);
  if (type == "SequenceLength") return {{b.scalar(static_cast<double>(length), DType::i64)}};
  if (type == "SequenceAt") return {items[position(call, 1, items, length)]};
  if (type == "SequenceErase") items.erase(items.begin() + position(call, 1, items, length));
  if (type == "SequenceInsert")
    items.insert(items.begin() + position(call, 2, items, length + 1), Tensor{call.input(1)});
  return {make_sequence(b, std::move(items))};
}

Operators sequence_operators() {
  // An empty sequence takes the type of whatever is put into it.
  return {
      {"ConcatFromSequence", nullptr, 1, "axis new_axis"},
      {"OptionalGetElement", optional_element, 1},
      {"OptionalHasElement", has_element, 1},
      {"SequenceAt", nullptr, 2},
      {"SequenceConstruct", nullptr, kAnyNumber},
      {"SequenceEmpty", nullptr, 0, "dtype"},
      {"SequenceErase", nullptr, 2},
      {"SequenceInsert", nullptr, 3},
      {"SequenceLength", nullptr, 1},
      {"SplitToSequence", nullptr, 2, "axis keepdims"},
  };
}

}  // namespace darter::onnx
