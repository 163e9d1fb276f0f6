// The primitives. Images are NHWC, and axes are never negative.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "base/shape.h"
#include "ir/function.h"

namespace darter::ir {

// ---- Views. The planner turns them into strides, or into a copying Map, so no back end implements them.

struct Reshape {
  Shape shape;
};

// Output axis i is input axis perm[i].
struct Transpose {
  std::vector<int> perm;
};

// Along each axis, output index i is input index starts + i * steps.
struct Slice {
  Shape starts, steps, shape;
};

struct Broadcast {
  Shape shape;
};

struct Concat {
  int axis = 0;
};

// ---- Computation.

// An element-wise chain over inputs that broadcast together. It starts from inputs[0]; without links it is a
// copy or a cast. It computes in f32, or in i64 when `integer`, and converts as base/convert.h does.
struct Map {
  std::vector<Link> links;
  DType dtype = DType::f32;  // Of the result. The output value's own type may narrow a float further.
  bool integer = false;
};

// A sliding window, as (height, width).
struct Window {
  std::array<int, 2> size{1, 1}, stride{1, 1}, dilation{1, 1}, pad_begin{0, 0}, pad_end{0, 0};

  bool operator==(const Window&) const = default;
  bool is_pointwise() const { return *this == Window{}; }
  int64_t output_extent(int axis, int64_t input_extent) const;
};

// y = activation(conv(x, weights) * scale + bias), with the residual added where `residual` says.
// x is [N, H, W, C]. With a pointwise window x may have any rank, which makes this the linear layer too.
// The weights [K, R, S, C / groups], scale [K] and bias [K] are constants of any float type and strides.
// Back ends multiply the scale in while they pack, so folding a BatchNorm never touches the weights.
//
// In 8 bits, x is u8 and the weights are i8, and their sums are exact. The scale then holds the steps of
// both. The residual and y are u8 where they have a grid, and floats where they have none. With an `x_zero`
// of Grid::kF8, the bytes of x, of the weights and of any grid are 8-bit floats, whose sums are not exact.
struct Conv {
  enum Input { kX, kWeights, kScale, kBias, kResidual };
  Window window;
  int groups = 1;
  Activation activation;
  Residual residual = Residual::none;  // That input has the output's shape.

  struct Integer {
    int x_zero = 0;  // The padding too has this value.
    Grid residual, y;
  };
  std::optional<Integer> integer;

  bool is_f8() const { return integer && integer->x_zero == Grid::kF8; }
};

// [..., M, K] times [..., K, N], of equal rank; the leading axes broadcast.
struct MatMul {};

// softmax(scale * q k^T + bias) v for each batch and head. q is [B, Lq, H, D], k [B, Lk, H, D] and
// v [B, Lk, H, Dv]; the optional bias has rank 4 and broadcasts to [P, H, Lq, Lk]. Gives [B, Lq, H, Dv].
struct Attention {
  enum Input { kQuery, kKey, kValue, kBias };  // P divides B, and batch b takes part b mod P of the bias.
  float scale = 1;
};

// Over the axes first..last, which stay in the shape with extent one. The arg kinds give the i64 position of
// the first extreme among the reduced elements.
struct Reduce {
  enum class Kind : uint8_t { sum, mean, product, min, max, arg_min, arg_max };
  Kind kind = Kind::sum;
  int first = 0, last = 0;
};

// A running sum.
struct Scan {
  int axis = 0;
  bool exclusive = false, reverse = false;
};

// Over the taps of [N, H, W, C] that lie inside the image. A mean divides by their number, and a sum serves
// for every other way of counting. A maximum may also be of u8, whose channels four divides.
struct Pool {
  enum class Kind : uint8_t { max, mean, sum };
  Kind kind = Kind::max;
  Window window;
};

// Layer normalisation over the last axis, or RMS normalisation when not `centred`.
// The inputs are x, and constant scale and bias of shape [C].
struct Norm {
  enum Input { kX, kScale, kBias };
  float epsilon = 0;
  bool centred = true;
};

// Normalises [N, pixels, C] over all pixels and each of `groups` runs of channels. Its inputs are Norm's.
// Instance normalisation has a group for each channel.
struct GroupNorm {
  int groups = 1;
  float epsilon = 0;
  Activation activation;
  bool centred = true;  // As in Norm.
};

struct Softmax {
  int axis = 0;
  bool log = false;
};

// A separable resampling of [N, H, W, C] by constant tables, which can express every mode of ONNX's Resize:
// y[p, q] = sum over i and j of row_weights[p, i] * column_weights[q, j] * x[rows[p, i], columns[q, j]].
// Indices are i32 [P or Q, taps] inside the image, each with an f32 weight. u8 takes one tap, of weight one.
struct Resize {
  enum Input { kX, kRows, kRowWeights, kColumns, kColumnWeights };
};

// ONNX's GridSample of x [N, H, W, C] at grid [N, P, Q, 2]. Gives [N, P, Q, C].
struct GridSample {
  enum class Mode : uint8_t { nearest, linear, cubic };
  enum class Padding : uint8_t { zeros, border, reflection };
  Mode mode = Mode::linear;
  Padding padding = Padding::zeros;
  bool align_corners = false;
};

// data [B, N, C] and i32 or i64 indices [B, M] give y[b, m, :] = data[b, indices[b, m], :]. Every kind of
// gather is this one between views. A negative index counts from the end; one out of range is clamped.
struct Gather {
  bool pads = false;  // A negative index gives zeros instead.
};

// Lays the frames of x [N, D, H, W, C] that a window along D meets side by side, with zeros for its padding.
// A 2-D Conv of the result [N * count, H, W, size * C] is a 3-D one of x.
struct Frames {
  struct Axis {
    int size = 1, stride = 1, dilation = 1, pad_begin = 0;

    constexpr int source(int position, int tap) const {
      return position * stride - pad_begin + tap * dilation;
    }
  };
  Axis window;
  int count = 0;  // Of the window's positions.
};

// A copy of data [N, C] in which updates [M, C] are merged into rows indices [M], in the order of m.
// A negative index counts from the end; one out of range is skipped.
struct Scatter {
  enum Input { kData, kIndices, kUpdates };
  enum class Merge : uint8_t { replace, add, mul, min, max };
  Merge merge = Merge::replace;
};

// Along the last axis: the sorted values, and their i64 positions. Ties go to the lower position, and NaN
// counts as larger than every number.
struct TopK {
  int64_t k = 1;
  bool largest = true;
};

// Greedy non-maximum suppression of f32 boxes [B, N, 4], as two opposite corners, by f32 scores [B, G, N],
// in each of the B x G groups apart. Only scores above the threshold take part; ties go to the lower
// position. With the optional i32 classes [B, N], a box suppresses only boxes of its own class.
// Gives the i32 positions [B, G, limit] of the kept boxes, best first and padded with -1.
struct Nms {
  enum Input { kBoxes, kScores, kClasses };
  int64_t limit = 0;
  float iou_threshold = 0, score_threshold = 0;
};

// The recurrence of an LSTM or GRU with ONNX's gate order and default activations, forwards in time.
// `gates` [T, B, G * H] holds the input's product with every bias that can be added beforehand. The weights
// [G * H, H] are the recurrent ones, and the initial state is [B, H]. The last input is the LSTM's initial
// cell [B, H], or the GRU's recurrent bias of its hidden gate [H].
// Gives the states [T, B, H] and, for an LSTM, the last cell [B, H]. Everything is f32.
struct Recurrent {
  enum Input { kGates, kWeights, kState, kCellOrBias };
  enum class Kind : uint8_t { lstm, gru, gru_linear_before_reset };
  Kind kind = Kind::lstm;
};

class CustomCall;

// An operator that a plug-in defines. See ir/custom.h.
struct Custom {
  std::shared_ptr<const CustomCall> call;
};

using Op = std::variant<Reshape, Transpose, Slice, Broadcast, Concat, Map, Conv, MatMul, Attention, Reduce,
                        Scan, Pool, Norm, GroupNorm, Softmax, Resize, GridSample, Gather, Scatter, TopK, Nms,
                        Recurrent, Custom, Frames>;

std::string_view name_of(const Op& op);

}  // namespace darter::ir
