// The normalisations, and softmax.
#include <algorithm>

#include "onnx/compose.h"
#include "onnx/operators.h"

namespace darter::onnx {
namespace {

using Kind = ir::Reduce::Kind;

ValueId inverse_deviation(Builder& b, ValueId variance, float epsilon) {
  return b.map(Fn::reciprocal, {b.map(Fn::sqrt, {add(b, variance, b.scalar(epsilon))})});
}

ValueId mean_square(Builder& b, ValueId x, const Axes& axes) {
  return reduce(b, Kind::mean, b.map(Fn::square, {x}), axes);
}

ValueId per_channel(const Call& call, size_t input, int64_t channels) {
  if (call.shape(input) != Shape{channels}) {
    fail("input {} has the shape {}, but must be [{}]", input, to_string(call.shape(input)), channels);
  }
  return call.input(input);
}

// In training mode the statistics are the input's own. Exports in evaluation mode have that too, where a
// network standardises its weights.
Values batch_normalization(Builder& b, const Call& call) {
  const Shape shape = call.shape(0, 1);
  const int rank = call.rank(0);
  const auto parameter = [&](size_t input) { return per_channel(call, input, rank > 1 ? shape[1] : 1); };
  const int channel_axis = std::min(rank - 1, 1);
  const auto spread = [&](ValueId vector) { return along_axis(b, vector, channel_axis, rank); };
  const auto normalise = [&](ValueId mean, ValueId variance) {
    const ValueId scale = mul(b, parameter(1), inverse_deviation(b, variance, call.number("epsilon", 1e-5F)));
    const ValueId shift = sub(b, parameter(2), mul(b, mean, scale));
    return add(b, mul(b, call.input(0), spread(scale)), spread(shift));
  };
  if (!call.flag("training_mode")) return {normalise(parameter(3), parameter(4))};

  Axes others = axis_range(0, rank);
  if (rank > 1) others.erase(others.begin() + 1);
  const auto as_vector = [&](ValueId statistic) { return b.reshape(statistic, b.shape(parameter(1))); };
  const ValueId mean = as_vector(reduce(b, Kind::mean, call.input(0), others));
  const ValueId variance = as_vector(mean_square(b, sub(b, call.input(0), spread(mean)), others));
  const float momentum = call.number("momentum", 0.9F);
  const auto running = [&](size_t input, ValueId current) {
    return add(b, mul(b, parameter(input), b.scalar(momentum)), mul(b, current, b.scalar(1 - momentum)));
  };
  return {normalise(mean, variance), running(3, mean), running(4, variance)};
}

// x has its channels first, and the scale and the bias have one value for each of them.
ValueId normalise_groups(Builder& b, const Call& call, ValueId x, int64_t groups, ValueId scale,
                         ValueId bias) {
  x = channels_last(b, x);
  const Shape shape = b.shape(x);
  if (element_count(shape) == 0) return channels_first(b, x);
  const bool fused = b.constant_of(scale) && b.constant_of(bias);
  const Shape channels{shape.back()};
  ValueId y =
      b.add(ir::GroupNorm{static_cast<int>(groups), call.number("epsilon", 1e-5F)},
            {b.reshape(x, {shape[0], element_count(part_of(shape, 1, shape.size() - 1)), shape.back()}),
             fused ? scale : filled(b, channels, 1), fused ? bias : filled(b, channels, 0)});
  y = b.reshape(y, shape);
  return channels_first(b, fused ? y : add(b, mul(b, y, scale), bias));
}

// PyTorch writes a group normalisation as a Reshape to [N, groups, rest] and an instance normalisation. This
// gives the image before such a Reshape, whose channels can stay last in memory, or else x. A quantiser's
// rounding between the two is done on the image.
ValueId before_grouping(Builder& b, ValueId x) {
  constexpr size_t kNodesBack = 16;
  const std::vector<ir::Node>& nodes = b.graph().nodes;
  const std::span recent = std::span(nodes).last(std::min(kNodesBack, nodes.size()));
  const auto found = std::ranges::find(recent, x, [](const ir::Node& node) { return node.outputs[0]; });
  if (found == recent.end()) return x;
  ir::Node node = *found;
  if (node.as<ir::Reshape>()) {
    const Shape image = b.shape(node.inputs[0]), grouped = b.shape(x);
    const bool groups =
        image.size() >= 3 && image[0] == grouped[0] && grouped[1] > 0 && image[1] % grouped[1] == 0;
    return groups ? node.inputs[0] : x;
  }
  const auto is_scalar = [&](ValueId id) { return b.rank(id) == 0; };
  if (!node.as<ir::Map>() || !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_scalar)) return x;
  const ValueId image = before_grouping(b, node.inputs[0]);
  if (image == node.inputs[0]) return x;
  node.inputs[0] = image;
  return b.add(node.op, node.inputs);
}

Values instance_normalization(Builder& b, const Call& call) {
  const int64_t groups = call.shape(0, 3)[1];
  const ValueId x = before_grouping(b, call.input(0));
  const auto parameter = [&](size_t input) {
    return repeat_each(b, per_channel(call, input, groups), 0, b.shape(x)[1] / std::max<int64_t>(groups, 1));
  };
  return {b.reshape(normalise_groups(b, call, x, groups, parameter(1), parameter(2)), call.shape(0))};
}

Values group_normalization(Builder& b, const Call& call) {
  const Shape shape = call.shape(0, 2);
  const int64_t groups = bounded(call.integer("num_groups"), 1, "num_groups");
  if (shape[1] % groups != 0) fail("{} groups do not divide {} channels", groups, shape[1]);
  // Before opset 21, each group has one scale and one bias.
  const auto parameter = [&](size_t input) {
    if (call.opset >= 21) return per_channel(call, input, shape[1]);
    return repeat_each(b, per_channel(call, input, groups), 0, shape[1] / groups);
  };
  return {normalise_groups(b, call, call.input(0), groups, parameter(1), parameter(2))};
}

// Over the axes from `axis` on. The primitive applies a scale and a bias that are constant and the same for
// every row; others follow it.
ValueId normalise_rows(Builder& b, const Call& call, bool centred) {
  const Shape shape = call.shape(0);
  const int axis = call.axis(-1);
  const Shape row = part_of(shape, axis);
  const int64_t width = element_count(row);
  const auto fits = [&](size_t input) {
    if (broadcast_shapes(shape, call.shape(input)) != shape) {
      fail("input {} has the shape {}, which does not broadcast to {}", input, to_string(call.shape(input)),
           to_string(shape));
    }
    const Shape padded = b.shape(with_rank(b, call.input(input), call.rank(0)));
    return b.constant_of(call.input(input)) && element_count(part_of(padded, 0, axis)) == 1;
  };
  const auto as_row = [&](size_t input) {
    return b.reshape(b.broadcast(call.input(input), joined({Shape(axis, 1), row})), {width});
  };
  const bool fuse_scale = fits(1);
  const bool fuse_bias = call.has_input(2) && fits(2) && fuse_scale;
  ValueId y =
      b.add(ir::Norm{call.number("epsilon", 1e-5F), centred},
            {b.reshape(call.input(0), joined({part_of(shape, 0, axis), {width}})),
             fuse_scale ? as_row(1) : filled(b, {width}, 1), fuse_bias ? as_row(2) : filled(b, {width}, 0)});
  y = b.reshape(y, shape);
  if (!fuse_scale) y = mul(b, y, call.input(1));
  return call.has_input(2) && !fuse_bias ? add(b, y, call.input(2)) : y;
}

Values layer_normalization(Builder& b, const Call& call) {
  const ValueId y = normalise_rows(b, call, true);
  if (!call.wants_output(1) && !call.wants_output(2)) return {y};
  const Axes axes = axis_range(call.axis(-1), call.rank(0));
  const ValueId mean = reduce(b, Kind::mean, call.input(0), axes);
  const ValueId variance = mean_square(b, sub(b, call.input(0), mean), axes);
  return {y, mean, inverse_deviation(b, variance, call.number("epsilon", 1e-5F))};
}

Values rms_normalization(Builder& b, const Call& call) { return {normalise_rows(b, call, false)}; }

Values lp_normalization(Builder& b, const Call& call) {
  const ValueId x = call.input(0);
  const bool euclidean = call.integer("p", 2) == 2;
  ValueId norm = reduce(b, Kind::sum, b.map(euclidean ? Fn::square : Fn::abs, {x}), {call.axis(-1)});
  if (euclidean) norm = b.map(Fn::sqrt, {norm});
  // A vector of zeros stays as it is.
  return {div(b, x, where(b, b.map(Fn::equal, {norm, b.scalar(0)}), b.scalar(1), norm))};
}

Values mean_variance_normalization(Builder& b, const Call& call) {
  const Axes axes = normal_axes(call.integers("axes", {0, 2, 3}), call.rank(0));
  const ValueId centred = sub(b, call.input(0), reduce(b, Kind::mean, call.input(0), axes));
  return {div(b, centred, add(b, b.map(Fn::sqrt, {mean_square(b, centred, axes)}), b.scalar(1e-9)))};
}

// Before opset 13, the softmax family treats all axes from `axis` on as one.
std::pair<ValueId, int> softmax_operand(Builder& b, const Call& call) {
  if (call.opset >= 13) return {call.input(0), call.axis(-1)};
  const Shape shape = call.shape(0);
  const int axis = call.axis(1);
  return {b.reshape(call.input(0), joined({part_of(shape, 0, axis), {element_count(part_of(shape, axis))}})),
          axis};
}

template <bool log>
Values softmax(Builder& b, const Call& call) {
  const auto [x, axis] = softmax_operand(b, call);
  return {b.reshape(b.add(ir::Softmax{axis, log}, {x}), call.shape(0))};
}

Values hardmax(Builder& b, const Call& call) {
  const auto [x, axis] = softmax_operand(b, call);
  const ValueId positions = iota(b, b.shape(x)[axis], axis, b.rank(x));
  const ValueId hot = b.map(Fn::equal, {reduce(b, Kind::arg_max, x, {axis}), positions});
  return {b.reshape(b.cast(hot, DType::f32), call.shape(0))};
}

}  // namespace

Operators normalisation_operators() {
  // Statistics are always kept in f32, whatever stash_type says.
  return {
      {"BatchNormalization", batch_normalization, 5, "epsilon momentum spatial=1 training_mode"},
      {"GroupNormalization", group_normalization, 3, "epsilon num_groups stash_type"},
      {"Hardmax", hardmax, 1, "axis"},
      {"InstanceNormalization", instance_normalization, 3, "epsilon"},
      {"LayerNormalization", layer_normalization, 3, "axis epsilon stash_type"},
      {"LogSoftmax", softmax<true>, 1, "axis"},
      {"LpNormalization", lp_normalization, 1, "axis p=1|2"},
      {"MeanVarianceNormalization", mean_variance_normalization, 1, "axes"},
      {"RMSNormalization", rms_normalization, 2, "axis epsilon stash_type"},
      {"SimplifiedLayerNormalization", rms_normalization, 2, "axis epsilon stash_type"},
      {"Softmax", softmax<false>, 1, "axis"},
  };
}

}  // namespace darter::onnx
