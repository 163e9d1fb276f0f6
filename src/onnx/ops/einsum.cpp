// Einsum, as transposes and one MatMul for each pair of operands.
#include <algorithm>
#include <cctype>

#include "onnx/compose.h"
#include "onnx/operators.h"

namespace darter::onnx {
namespace {

// One character for each axis. The axes under an ellipsis get the codes 1, 2, ..., counted from its right
// end.
using Labels = std::string;

struct Operand {
  ValueId id;
  Labels labels;
};

bool holds(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

Labels only_in(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return !holds(others, label); });
  return labels;
}

Labels without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return holds(others, label); });
  return labels;
}

Labels ellipsis_labels(int count) {
  Labels labels;
  for (int code = count; code > 0; --code) labels += static_cast<char>(code);
  return labels;
}

Labels parse_term(Labels term, int ellipsis_axes) {
  const size_t dots = term.find("...");
  if (dots != Labels::npos) term.erase(dots, 3);
  for (const unsigned char letter : term) {
    if (std::isalpha(letter) == 0) fail("the equation holds '{}'", static_cast<char>(letter));
  }
  return dots == Labels::npos ? term : term.insert(dots, ellipsis_labels(ellipsis_axes));
}

Shape extents_of(const Builder& b, const Operand& x, const Labels& labels) {
  Shape extents;
  for (const char label : labels) extents.push_back(b.shape(x.id)[x.labels.find(label)]);
  return extents;
}

// Sums over the axes that `order` leaves out, and puts the others in that order.
ValueId arranged(Builder& b, const Operand& x, const Labels& order) {
  Axes perm;
  for (const char label : order + without(x.labels, order))
    perm.push_back(static_cast<int>(x.labels.find(label)));
  const Axes summed(perm.begin() + static_cast<int>(order.size()), perm.end());
  return b.reshape(b.transpose(reduce(b, ir::Reduce::Kind::sum, x.id, summed), perm),
                   extents_of(b, x, order));
}

// Keeps the diagonal wherever a label is repeated.
Operand take_diagonals(Builder& b, Operand x) {
  for (int axis = static_cast<int>(x.labels.size()) - 1; axis > 0; --axis) {
    const int first = static_cast<int>(x.labels.find(x.labels[axis]));
    if (first == axis) continue;
    Shape shape = b.shape(x.id);
    const int64_t extent = shape[axis];
    if (shape[first] != extent)
      fail("a diagonal needs equal dimensions, not {} and {}", shape[first], extent);
    shape.erase(shape.begin() + axis);
    shape[first] = extent * extent;
    x.id = b.slice(b.reshape(move_axis(b, x.id, axis, first + 1), shape), first, 0, extent, extent + 1);
    x.labels.erase(axis, 1);
  }
  return x;
}

// Drops the axes of extent one that broadcast against the other operand.
void drop_broadcast_axes(Builder& b, Operand& x, const Operand& other) {
  Labels kept;
  for (const char label : x.labels) {
    const bool broadcasts =
        holds(other.labels, label) && extents_of(b, x, {label}) != extents_of(b, other, {label});
    if (!broadcasts || extents_of(b, x, {label})[0] != 1) kept += label;
  }
  x = {b.reshape(x.id, extents_of(b, x, kept)), kept};
}

Operand contract(Builder& b, Operand x, Operand y, const Labels& needed) {
  drop_broadcast_axes(b, x, y);
  drop_broadcast_axes(b, y, x);
  const Labels shared = only_in(x.labels, y.labels);
  if (extents_of(b, x, shared) != extents_of(b, y, shared)) {
    fail("the operands {} and {} do not agree", to_string(b.shape(x.id)), to_string(b.shape(y.id)));
  }
  const Labels batch = only_in(shared, needed), summed = without(shared, needed);
  const Labels rows = only_in(without(x.labels, shared), needed),
               columns = only_in(without(y.labels, shared), needed);
  const auto as_matrices = [&](const Operand& operand, const Labels& down, const Labels& across) {
    const Shape matrix{element_count(extents_of(b, operand, down)),
                       element_count(extents_of(b, operand, across))};
    return b.reshape(arranged(b, operand, batch + down + across),
                     joined({extents_of(b, operand, batch), matrix}));
  };
  const ValueId product = matmul(b, as_matrices(x, rows, summed), as_matrices(y, summed, columns));
  return {b.reshape(product, joined({extents_of(b, x, batch + rows), extents_of(b, y, columns)})),
          batch + rows + columns};
}

// Without an arrow, the result has the ellipsis and then, sorted, the letters that occur once.
Labels implicit_result(const Labels& all, int ellipsis_axes) {
  Labels once = without(all, ellipsis_labels(ellipsis_axes));
  std::erase_if(once, [&](char label) { return all.find(label) != all.rfind(label); });
  std::sort(once.begin(), once.end());
  return ellipsis_labels(ellipsis_axes) + once;
}

Values einsum(Builder& b, const Call& call) {
  std::string equation(call.string("equation", ""));
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string terms = equation.substr(0, arrow) + ',';
  std::vector<Operand> operands;
  Labels all;
  int ellipsis_axes = 0;
  for (const ValueId input : call.all_inputs()) {
    const Labels term = terms.substr(0, terms.find(','));
    const int hidden = b.rank(input) - static_cast<int>(parse_term(term, 0).size());
    const Labels labels = parse_term(term, hidden);
    if (terms.empty() || labels.size() != b.rank(input)) {
      fail("the equation '{}' does not suit the operand {}", equation, to_string(b.shape(input)));
    }
    terms.erase(0, term.size() + 1);
    ellipsis_axes = std::max(ellipsis_axes, hidden);
    all += labels;
    operands.push_back(take_diagonals(b, {input, labels}));
  }
  const Labels result = arrow == Labels::npos ? implicit_result(all, ellipsis_axes)
                                              : parse_term(equation.substr(arrow + 2), ellipsis_axes);
  const bool repeats = std::set(result.begin(), result.end()).size() != result.size();
  if (!terms.empty() || repeats || !without(result, all).empty())
    fail("the equation '{}' does not suit its operands", equation);

  Operand x = operands[0];
  for (size_t next = 1; next < operands.size(); ++next) {
    Labels needed = result;
    for (size_t later = next + 1; later < operands.size(); ++later) needed += operands[later].labels;
    x = contract(b, x, operands[next], needed);
  }
  return {arranged(b, x, result)};
}

}  // namespace

Operators einsum_operators() { return {{"Einsum", einsum, 64, "equation"}}; }

}  // namespace darter::onnx
