// Any chain of Reshapes and Transposes in one normal form, in which those that undo each other have vanished.
#pragma once

#include "passes/rewriter.h"

namespace darter::passes {

using Permutation = std::vector<int>;

Permutation identity_permutation(size_t rank);
Permutation inverse(const Permutation& perm);

template <class T>
std::vector<T> permuted(const std::vector<T>& values, const Permutation& perm) {
  std::vector<T> result;
  result.reserve(perm.size());
  for (const int axis : perm) result.push_back(values[axis]);
  return result;
}

// The elements of `base`, visited by nested loops and then given a shape. A Reshape changes only the shape. A
// Transpose cuts the loops at the borders between axes, and reorders them.
class View {
 public:
  struct Loop {
    int64_t extent, stride;
  };
  using Loops = std::vector<Loop>;

  // Follows the value back through the chain that made it.
  View(Rewriter& graph, ValueId id);

  ValueId base() const { return base_; }
  const Loops& loops() const { return loops_; }
  // The same view of another value with as many elements.
  void rebase(ValueId base) { base_ = base; }
  void reshape(Shape shape) { shape_ = std::move(shape); }
  void transpose(const Permutation& perm);

  // Each axis's own loops, or nothing when a border between axes falls inside a loop.
  std::optional<std::vector<Loops>> axes() const;
  // The axes, outermost first, as they lie in the base. Transposing by this undoes as much as can be undone.
  Permutation memory_order() const;

  // Adds the fewest nodes that make the view. Where elements must be copied, they are copied in the order of
  // memory_order(), and a Transpose that may cancel later comes last.
  ValueId emit() const;
  // The same, but any copy is made in the view's own order.
  ValueId emit_in_order() const;

 private:
  void start_from(ValueId base);
  bool try_transpose(const Permutation& perm);

  Rewriter* graph_;
  ValueId base_ = -1;
  Loops loops_;  // Outermost first. None has extent one, and no neighbours could be one loop.
  Shape shape_;
};

// Builder::reshape and Builder::transpose, merged with the chain that made x.
ValueId reshaped(Rewriter& graph, ValueId x, Shape shape);
ValueId transposed(Rewriter& graph, ValueId x, const Permutation& perm);
// With leading axes of extent one, as broadcasting would add them.
ValueId with_rank(Rewriter& graph, ValueId x, size_t rank);

}  // namespace darter::passes
