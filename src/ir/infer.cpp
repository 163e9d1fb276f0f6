// The shape rule of each primitive.
#include <algorithm>

#include "base/format.h"
#include "ir/custom.h"
#include "ir/graph.h"

namespace darter::ir {
namespace {

using Types = std::vector<Type>;

// Computing on floats gives f32 whatever the inputs' widths; only the precision pass narrows it.
DType computed(DType type) { return is_float(type) && type != DType::f64 ? DType::f32 : type; }

bool is_index(DType type) { return type == DType::i32 || type == DType::i64; }

bool same_kind(DType a, DType b) { return a == b || (is_float(a) && is_float(b)); }

class Rule {
 public:
  Rule(const Op& op, std::span<const Type> inputs) : op_(op), in_(inputs) {}

  Types operator()(const Reshape& op) const {
    count(1, 1);
    if (element_count(op.shape) != element_count(shape(0))) {
      fail("cannot reshape {} to {}", darter::to_string(shape(0)), darter::to_string(op.shape));
    }
    return {{in_[0].dtype, op.shape}};
  }

  Types operator()(const Transpose& op) const {
    count(1, 1);
    require(op.perm.size() == shape(0).size(), "the permutation must name every axis");
    Shape result;
    for (const int axis : op.perm) {
      require(has_axis(axis) && std::count(op.perm.begin(), op.perm.end(), axis) == 1,
              "the permutation must name every axis once");
      result.push_back(shape(0)[axis]);
    }
    return {{in_[0].dtype, result}};
  }

  Types operator()(const Slice& op) const {
    count(1, 1);
    const size_t rank = shape(0).size();
    require(op.starts.size() == rank && op.steps.size() == rank && op.shape.size() == rank,
            "the slice must cover every axis");
    const bool empty = element_count(op.shape) == 0;
    for (size_t axis = 0; axis < rank && !empty; ++axis) {
      const auto inside = [&](__int128_t index) { return index >= 0 && index < shape(0)[axis]; };
      require(inside(op.starts[axis]) &&
                  inside(op.starts[axis] + static_cast<__int128_t>(op.shape[axis] - 1) * op.steps[axis]),
              "the slice must lie inside its input");
    }
    return {{in_[0].dtype, op.shape}};
  }

  Types operator()(const Broadcast& op) const {
    count(1, 1);
    require(broadcast_shapes(shape(0), op.shape) == op.shape, "the input must broadcast to the target");
    return {{in_[0].dtype, op.shape}};
  }

  Types operator()(const Concat& op) const {
    require(!in_.empty() && has_axis(op.axis), "the axis must exist");
    Type result = in_[0];
    for (const Type& input : in_.subspan(1)) {
      require(input.shape.size() == result.shape.size(), "the ranks must agree");
      require(same_kind(input.dtype, result.dtype), "the types must agree");
      Shape others = input.shape;
      others[op.axis] = result.shape[op.axis];
      require(others == result.shape, "the other axes must agree");
      result.shape[op.axis] += input.shape[op.axis];
      if (input.dtype != result.dtype) result.dtype = DType::f32;
    }
    return {result};
  }

  Types operator()(const Map& op) const {
    count(1, kMaxMapInputs);
    require(op.links.size() <= kMaxMapLinks, "the chain is too long");
    for (const Link& link : op.links) require(std::max(link.y, link.z) < in_.size(), "an operand is missing");
    Shape result;
    for (const Type& input : in_) result = broadcast_shapes(result, input.shape);
    return {{op.dtype, result}};
  }

  Types operator()(const Conv& op) const {
    const size_t inputs = op.residual == Residual::none ? 4 : 5;
    count(inputs, inputs);
    if (!op.integer) floats();
    const Shape& weights = shape(Conv::kWeights);
    require(weights.size() == 4 && weights[1] == op.window.size[0] && weights[2] == op.window.size[1],
            "the weights must have the window's size");
    require(!shape(0).empty(), "the input must have channels");
    Shape result = op.window.is_pointwise() ? shape(0) : slide(op.window);
    require(op.groups > 0 && weights[0] % op.groups == 0, "the groups must divide the filters");
    require(result.back() % op.groups == 0 && weights[3] == result.back() / op.groups,
            "the weights must have the input's channels");
    result.back() = weights[0];
    require(shape(Conv::kScale) == Shape{weights[0]} && shape(Conv::kBias) == Shape{weights[0]},
            "each filter must have one scale and one bias");
    require(inputs == 4 || shape(Conv::kResidual) == result, "the residual must have the output's shape");
    require(is_activation(op.activation.fn), "the epilogue must hold an activation");
    return {{op.integer && op.integer->y ? DType::u8 : DType::f32, result}};
  }

  Types operator()(const MatMul& /*op*/) const {
    count(2, 2);
    floats();
    const Shape& a = shape(0);
    const Shape& b = shape(1);
    require(a.size() >= 2 && a.size() == b.size() && a.back() == b[b.size() - 2],
            "the inner dimensions must agree");
    Shape result = broadcast_shapes({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
    result.insert(result.end(), {a[a.size() - 2], b.back()});
    return {{DType::f32, result}};
  }

  Types operator()(const Attention& /*op*/) const {
    count(3, 4);
    floats();
    for (const Type& input : in_) require(input.shape.size() == 4, "every input must have rank 4");
    const Shape& q = shape(Attention::kQuery);
    const Shape& v = shape(Attention::kValue);
    require(shape(Attention::kKey) == Shape{q[0], v[1], q[2], q[3]} && v[0] == q[0] && v[2] == q[2],
            "queries, keys and values must agree");
    if (in_.size() > Attention::kBias) {
      const Shape& bias = shape(Attention::kBias);
      const Shape scores{bias[0] > 0 && q[0] % bias[0] == 0 ? bias[0] : q[0], q[2], q[1], v[1]};
      require(broadcast_shapes(bias, scores) == scores, "the bias must broadcast to the scores");
    }
    return {{DType::f32, {q[0], q[1], q[2], v[3]}}};
  }

  Types operator()(const Reduce& op) const {
    count(1, 1);
    require(has_axis(op.first) && has_axis(op.last) && op.first <= op.last, "the axes must exist");
    Shape result = shape(0);
    std::fill(result.begin() + op.first, result.begin() + op.last + 1, 1);
    const bool positions = op.kind == Reduce::Kind::arg_min || op.kind == Reduce::Kind::arg_max;
    return {{positions ? DType::i64 : computed(in_[0].dtype), result}};
  }

  Types operator()(const Scan& op) const {
    count(1, 1);
    require(has_axis(op.axis), "the axis must exist");
    return {{computed(in_[0].dtype), shape(0)}};
  }

  Types operator()(const Pool& op) const {
    count(1, 1);
    if (in_[0].dtype == DType::u8 && op.kind == Pool::Kind::max) return {{DType::u8, slide(op.window)}};
    floats();
    return {{DType::f32, slide(op.window)}};
  }

  Types operator()(const Norm& /*op*/) const {
    count(3, 3);
    floats();
    require(!shape(0).empty() && shape(Norm::kScale) == Shape{shape(0).back()} &&
                shape(Norm::kBias) == shape(Norm::kScale),
            "each channel must have one scale and one bias");
    return {{DType::f32, shape(0)}};
  }

  Types operator()(const GroupNorm& op) const {
    Types types = (*this)(Norm{});
    require(shape(0).size() == 3 && op.groups > 0 && shape(0)[2] % op.groups == 0,
            "the groups must divide the channels of a tensor of rank 3");
    return types;
  }

  Types operator()(const Softmax& op) const {
    count(1, 1);
    floats();
    require(has_axis(op.axis), "the axis must exist");
    return {{DType::f32, shape(0)}};
  }

  Types operator()(const Resize& /*op*/) const {
    count(5, 5);
    const bool bytes = in_[0].dtype == DType::u8;
    require(shape(0).size() == 4 && (bytes || is_float(in_[0].dtype)),
            "the image must be float or u8 and have rank 4");
    for (const int table : {Resize::kRows, Resize::kColumns}) {
      require(in_[table].dtype == DType::i32 && shape(table).size() == 2 &&
                  in_[table + 1] == Type{DType::f32, shape(table)},
              "each table must pair i32 indices with f32 weights");
      require(!bytes || shape(table)[1] == 1, "u8 takes only one tap");
    }
    return {{bytes ? DType::u8 : DType::f32,
             {shape(0)[0], shape(Resize::kRows)[0], shape(Resize::kColumns)[0], shape(0)[3]}}};
  }

  Types operator()(const GridSample& /*op*/) const {
    count(2, 2);
    floats();
    const Shape& grid = shape(1);
    require(shape(0).size() == 4 && grid.size() == 4 && grid[0] == shape(0)[0] && grid[3] == 2,
            "each image must have a grid of pairs");
    require(shape(0)[1] > 0 && shape(0)[2] > 0, "the image must have pixels");
    return {{DType::f32, {grid[0], grid[1], grid[2], shape(0)[3]}}};
  }

  Types operator()(const Gather& /*op*/) const {
    count(2, 2);
    require(shape(0).size() == 3 && shape(1).size() == 2 && shape(0)[0] == shape(1)[0],
            "the batches must agree");
    require(is_index(in_[1].dtype), "the indices must be i32 or i64");
    require(shape(0)[1] > 0 || element_count(shape(1)) == 0, "there must be rows to take");
    return {{in_[0].dtype, {shape(0)[0], shape(1)[1], shape(0)[2]}}};
  }

  Types operator()(const Frames& op) const {
    count(1, 1);
    const Shape& x = shape(0);
    require(x.size() == 5 && is_float(in_[0].dtype), "it takes floats with three spatial axes");
    return {{DType::f32, {x[0] * op.count, x[2], x[3], op.window.size * x[4]}}};
  }

  Types operator()(const Scatter& /*op*/) const {
    count(3, 3);
    require(shape(0).size() == 2 && shape(1).size() == 1 && shape(2) == Shape{shape(1)[0], shape(0)[1]},
            "each index must have one row of updates");
    require(is_index(in_[1].dtype), "the indices must be i32 or i64");
    require(same_kind(in_[0].dtype, in_[2].dtype), "the updates must have the data's type");
    return {{computed(in_[0].dtype), shape(0)}};
  }

  Types operator()(const TopK& op) const {
    count(1, 1);
    require(!shape(0).empty() && op.k >= 0 && op.k <= shape(0).back(), "k must not exceed the axis");
    Shape result = shape(0);
    result.back() = op.k;
    return {{computed(in_[0].dtype), result}, {DType::i64, result}};
  }

  Types operator()(const Nms& op) const {
    count(2, 3);
    const Shape& scores = shape(Nms::kScores);
    require(scores.size() == 3 && shape(Nms::kBoxes) == Shape{scores[0], scores[2], 4},
            "each score must have a box");
    require(is_float(in_[0].dtype) && is_float(in_[1].dtype), "boxes and scores must be floats");
    require(in_.size() == 2 || in_[Nms::kClasses] == Type{DType::i32, {scores[0], scores[2]}},
            "each box must have an i32 class");
    return {{DType::i32, {scores[0], scores[1], op.limit}}};
  }

  Types operator()(const Recurrent& op) const {
    count(4, 4);
    floats();
    const bool lstm = op.kind == Recurrent::Kind::lstm;
    const Shape& state = shape(Recurrent::kState);
    require(state.size() == 2 && shape(0).size() == 3, "the state must have rank 2 and the gates rank 3");
    const int64_t width = state[1] * (lstm ? 4 : 3);
    require(shape(0)[1] == state[0] && shape(0)[2] == width &&
                shape(Recurrent::kWeights) == Shape{width, state[1]} &&
                shape(Recurrent::kCellOrBias) == (lstm ? state : Shape{state[1]}),
            "the inputs must agree on the batch and the hidden size");
    Types result{{DType::f32, {shape(0)[0], state[0], state[1]}}};
    if (lstm) result.push_back({DType::f32, state});
    return result;
  }

  Types operator()(const Custom& op) const {
    Types result = op.call->outputs();
    for (Type& type : result) type.dtype = computed(type.dtype);
    return result;
  }

 private:
  const Shape& shape(int input) const { return in_[input].shape; }
  bool has_axis(int axis) const { return axis >= 0 && axis < shape(0).size(); }

  void require(bool condition, const char* what) const {
    if (condition) return;
    std::string found;
    for (const Type& input : in_) {
      found += text("{}{} {}", found.empty() ? "" : ", ", darter::name_of(input.dtype),
                    darter::to_string(input.shape));
    }
    fail("{} of {}: {}", name_of(op_), found, what);
  }

  void count(size_t least, size_t most) const {
    require(in_.size() >= least && in_.size() <= most, "the number of inputs is wrong");
  }

  void floats() const {
    for (const Type& input : in_) require(is_float(input.dtype), "the inputs must be floats");
  }

  Shape slide(const Window& window) const {
    require(shape(0).size() == 4, "the image must have rank 4");
    Shape result = shape(0);
    for (int axis = 0; axis < 2; ++axis) {
      require(window.size[axis] > 0 && window.stride[axis] > 0 && window.dilation[axis] > 0,
              "the window's size, stride and dilation must be positive");
      require(window.pad_begin[axis] >= 0 && window.pad_end[axis] >= 0, "the padding must not be negative");
      result[axis + 1] = window.output_extent(axis, result[axis + 1]);
      require(result[axis + 1] > 0, "the window must fit into the padded image");
    }
    return result;
  }

  const Op& op_;
  std::span<const Type> in_;
};

}  // namespace

int64_t Window::output_extent(int axis, int64_t input_extent) const {
  const int64_t room =
      input_extent + pad_begin[axis] + pad_end[axis] - (int64_t{size[axis]} - 1) * dilation[axis] - 1;
  return room < 0 ? 0 : room / stride[axis] + 1;
}

std::vector<Type> infer(const Op& op, std::span<const Type> inputs) {
  Types types = std::visit(Rule(op, inputs), op);
  for (const Type& type : types) element_count(type.shape);
  return types;
}

}  // namespace darter::ir
