// A node and its operands, as every family of kernels sees them on the host.
#pragma once

#include "cuda/common/binding.h"
#include "cuda/common/tensor.h"

namespace darter::cuda {

// The elements in the widest access that a thread makes: 16 bytes of a 16-bit type, and twice that of f32.
constexpr int kVector = 8;
constexpr int kWarp = 32;
// Of every kernel that has no reason for another size.
constexpr int kThreads = 256;

inline unsigned blocks_for(int64_t threads) { return static_cast<unsigned>(ceil_div(threads, kThreads)); }

// The smallest power of two that is at least `wanted`, but no more than `limit`.
int power_of_two_for(int64_t wanted, int limit);

// For .cu files, in which nvcc cannot parse fmt, nor always turn a vector into a span.
int count_of(const Shape& shape);
// As coalesce(), and fails where more than kMaxRank axes remain.
void merge_axes(Shape& shape, std::vector<Strides>& strides);
constexpr int kMaxRank = 12;

constexpr bool is_short_float(DType type) { return type == DType::f16 || type == DType::bf16; }
// Whether an f32 holds every value of the type.
constexpr bool fits_f32(DType type) { return type == DType::f32 || is_short_float(type); }

// Picks the instance of a kernel that computes in a type that holds every value of `type`.
template <class Kernel>
Kernel* for_type(DType type, Kernel* in_f32, Kernel* in_f64, Kernel* in_i64) {
  return fits_f32(type) ? in_f32 : type == DType::f64 ? in_f64 : in_i64;
}

// One operand of a node, as the layout placed it.
class Operand {
 public:
  Operand(const plan::Layout& layout, ir::ValueId id) : layout_(&layout), id_(id) {}

  ir::ValueId id() const { return id_; }
  DType dtype() const { return layout_->graph.dtype(id_); }
  const Shape& shape() const { return layout_->graph.shape(id_); }
  int extent(int axis) const { return static_cast<int>(shape()[axis]); }
  int size() const { return count_of(shape()); }
  int channels() const { return static_cast<int>(shape().back()); }
  const Strides& strides() const { return layout_->placements[id_].strides; }
  int stride(int axis) const { return shape()[axis] == 1 ? 0 : static_cast<int>(strides()[axis]); }
  int pitch() const { return static_cast<int>(layout_->pitch(id_)); }
  const Array& constant() const { return layout_->graph.constant(id_); }

  // In elements, from the start of its buffer.
  int64_t offset() const { return layout_->placements[id_].offset; }
  bool shares_buffer_with(const Operand& other) const {
    return layout_->placements[id_].root == layout_->placements[other.id_].root;
  }
  // Whether it is neither a constant nor part of the graph's inputs and outputs.
  bool is_in_arena() const;

  // Whether the first element lies on a multiple of `elements`.
  bool starts_aligned(int elements = kVector) const;
  // Whether it holds floats whose last axis can be walked in aligned vectors.
  bool has_vectors() const;
  // Whether each of its rows starts on a vector. A row's length may be any.
  bool has_aligned_rows() const { return starts_aligned() && pitch() % kVector == 0; }
  // Whether it meets Demand::Form::rows.
  bool is_rows() const;

  Tensor at(const Addresses& addresses) const { return {addresses.of(id_), dtype()}; }

 private:
  const plan::Layout* layout_;
  ir::ValueId id_;
};

// Whether both are the same elements in the same order, whatever their shapes.
bool are_same_elements(const Operand& a, const Operand& b);

// A node and its operands. It lasts as long as the layout, which outlives the plan's launchers.
class Site {
 public:
  Site(const plan::Layout& layout, int node) : layout_(&layout), index_(node) {}
  Site(const Binder& binder, int node)
      : layout_(&binder.layout()), index_(node), backwards_(binder.backwards()) {}

  int index() const { return index_; }
  const plan::Layout& layout() const { return *layout_; }
  // See Binder. It is false until the step is bound.
  bool backwards() const { return backwards_; }
  const ir::Node& node() const { return layout_->graph.nodes[index_]; }
  template <class Op>
  const Op& op() const {
    return *node().as<Op>();
  }
  bool has_input(int index) const { return index < node().inputs.size(); }
  Operand input(int index = 0) const { return {*layout_, node().inputs[index]}; }
  Operand output(int index = 0) const { return {*layout_, node().outputs[index]}; }
  // The one node that reads its result's buffer, through any view, if no other sees that. Otherwise -1.
  int only_reader() const;
  // Of the first input and the first output.
  bool has_vectors() const { return input().has_vectors() && output().has_vectors(); }

 private:
  const plan::Layout* layout_;
  int index_;
  bool backwards_ = false;
};

}  // namespace darter::cuda
