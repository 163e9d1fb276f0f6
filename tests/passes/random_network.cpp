#include <algorithm>
#include <numeric>

#include "network.h"

namespace darter::test {
namespace {

using ir::Fn;

constexpr int64_t kLargestValue = 3000;

class Grower {
 public:
  explicit Grower(Network& net) : net_(net) {}

  void grow(int steps) {
    values_ = {net_.input({pick({1, 1, 2}), pick({1, 3, 4, 8, 16}), pick({1, 4, 6}), pick({1, 4, 5})})};
    for (int step = 0; step < steps; ++step) {
      const ValueId y = next(net_.below(4) == 0 ? any_value() : values_.back());
      if (element_count(net_.shape(y)) <= kLargestValue) values_.push_back(y);
    }
    net_.output(values_.back());
    if (net_.below(2) == 0) net_.output(any_value());
  }

 private:
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[net_.below(static_cast<int64_t>(choices.size()))];
  }
  ValueId any_value() { return values_[net_.below(static_cast<int64_t>(values_.size()))]; }
  int any_axis(ValueId x) { return net_.below(net_.rank(x)); }

  // Prime factors dealt out over the axes, mostly in order, as models split and merge axes.
  ValueId reshape(ValueId x, int rank) {
    Shape shape(rank, 1);
    int axis = 0;
    for (int64_t extent : net_.shape(x)) {
      for (int64_t factor = 2; extent > 1; ++factor) {
        for (; extent % factor == 0; extent /= factor) {
          axis = std::min(axis + net_.below(2), rank - 1);
          shape[net_.below(8) == 0 ? net_.below(rank) : axis] *= factor;
        }
      }
    }
    return net_.reshape(x, shape);
  }
  ValueId with_rank(ValueId x, int rank) { return net_.rank(x) == rank ? x : reshape(x, rank); }

  ValueId transpose(ValueId x) {
    std::vector<int> perm(net_.rank(x));
    std::iota(perm.begin(), perm.end(), 0);
    for (int axis = 1; axis < perm.size(); ++axis) std::swap(perm[axis], perm[net_.below(axis + 1)]);
    return net_.transpose(x, perm);
  }

  ValueId slice(ValueId x) {
    const int axis = any_axis(x);
    const int64_t extent = net_.shape(x)[axis];
    const int64_t start = net_.below(extent);
    const int64_t step = pick({1, 1, 2, -1});
    return net_.slice(x, axis, start, step > 0 ? ceil_div(extent - start, step) : start + 1, step);
  }

  // An earlier value with as many elements, in x's shape.
  ValueId partner(ValueId x) {
    for (int attempt = 0; attempt < 8; ++attempt) {
      const ValueId y = any_value();
      if (y != x && element_count(net_.shape(y)) == element_count(net_.shape(x)))
        return net_.reshape(y, net_.shape(x));
    }
    return net_.below(2) == 0 ? x : net_.input(net_.shape(x));
  }

  Shape broadcastable_to(Shape shape) {
    for (int64_t& extent : shape) extent = net_.below(3) == 0 ? extent : 1;
    shape.erase(shape.begin(), shape.begin() + net_.below(2));
    return shape;
  }

  ValueId reduce(ValueId x) {
    using Kind = ir::Reduce::Kind;
    const int first = any_axis(x);
    return net_.add(
        ir::Reduce{pick({Kind::mean, Kind::max}), first, first + net_.below(net_.rank(x) - first)}, {x});
  }

  ValueId binary(ValueId x) {
    const Fn fn = pick({Fn::add, Fn::add, Fn::sub, Fn::mul, Fn::max, Fn::min, Fn::prelu});
    const int kind = net_.below(6);
    if (kind == 0) return net_.map(Fn::div, {x, net_.weights(broadcastable_to(net_.shape(x)), 1, 2)});
    const ValueId y = kind == 1 ? net_.map(Fn::sigmoid, {reduce(x)})
                      : kind == 2
                          ? net_.broadcast(net_.weights(broadcastable_to(net_.shape(x))), net_.shape(x))
                          : partner(x);
    return net_.below(2) == 0 ? net_.map(fn, {x, y}) : net_.map(fn, {y, x});
  }

  ValueId activation(ValueId x) {
    switch (net_.below(7)) {
      case 0: return net_.gelu(x, pick({1.4142135F, 1.5F}));
      case 1:
        return net_.map(Fn::mul, {net_.map(Fn::sigmoid, {net_.with(Fn::mul, x, pick({1.0F, 1.7F}))}), x});
      case 2:
        return net_.with(Fn::div,
                         net_.map(Fn::mul, {x, net_.map(Fn::clip, {net_.with(Fn::add, x, 3)}, 0, 6)}), 6);
      case 3:
        return net_.map(Fn::select,
                        {net_.map(Fn::less, {x, net_.scalar(0)}), net_.with(Fn::mul, x, 0.1F), x});
      default: return net_.map(pick({Fn::relu, Fn::tanh, Fn::leaky_relu, Fn::neg, Fn::abs}), {x}, 0.2F);
    }
  }

  ValueId conv(ValueId x) {
    const Shape shape = net_.shape(x);
    if (net_.below(4) == 0) x = net_.pad(x, 1 + net_.below(3), net_.below(2), 1, pick({0.0F, 0.0F, 1.0F}));
    const auto channels = static_cast<int>(net_.shape(x)[1]);
    if (net_.below(5) == 0 && shape[2] > 1 && shape[3] > 1) return net_.conv(x, 8, 2, 2);
    const int filters = channels > 64 ? 8 : pick({channels, channels, 8, 5});
    return net_.conv(x, filters, pick({1, 3}), pick({1, 1, 1, 2}),
                     filters == channels ? pick({1, channels}) : 1);
  }

  ValueId attention(ValueId x) {
    const Shape shape = net_.shape(x);
    if (shape[1] > 40) return x;
    const int64_t heads = pick({1, 2});
    const ValueId bias =
        net_.below(2) == 0 ? -1 : net_.weights(broadcastable_to({shape[0], heads, shape[1], shape[1]}));
    return net_.attention(x, heads, net_.below(2) == 0, bias);
  }

  ValueId next(ValueId x) {
    const ir::Window window{.size = {2, 3}, .pad_begin = {1, 1}, .pad_end = {0, 1}};
    switch (net_.below(22)) {
      case 0: return reshape(x, 1 + net_.below(5));
      case 1:
      case 2: return transpose(x);
      case 3: return slice(x);
      case 4: return net_.concat({x, partner(x)}, any_axis(x));
      case 5: return reduce(x);
      case 6: return net_.add(ir::Softmax{any_axis(x)}, {x});
      case 7: return net_.layer_norm(x, any_axis(x));
      case 8: return net_.linear(x, net_.shape(x).back() > 64 ? 8 : pick({net_.shape(x).back(), int64_t{8}}));
      case 9: return attention(with_rank(x, 3));
      case 10:
        return net_.on_image(ir::Pool{pick({ir::Pool::Kind::max, ir::Pool::Kind::mean}), window},
                             with_rank(x, 4));
      case 11: return net_.batch_norm(with_rank(x, 4));
      case 12:
      case 13:
      case 14: return conv(with_rank(x, 4));
      case 15:
      case 16:
      case 17: return activation(x);
      default: return binary(x);
    }
  }

  Network& net_;
  std::vector<ValueId> values_;
};

ValueId ragged_step(Network& net, ValueId x) {
  const Shape shape = net.shape(x);
  const int64_t channels = shape[1], part = 1 + net.below(channels - 1);
  switch (net.below(7)) {
    case 0: return net.map(Fn::sigmoid, {net.conv(x, 2 + net.below(40), 1 + 2 * net.below(2))});
    case 1: return net.conv(x, channels, 3, 1, static_cast<int>(channels));
    case 2: return net.map(Fn::add, {x, net.conv(x, channels)});
    case 3:
      return net.concat({net.slice(x, 1, 0, part), net.conv(net.slice(x, 1, part, channels - part), 13)}, 1);
    case 4: return net.map(Fn::mul, {x, net.map(Fn::sigmoid, {net.conv(net.mean(x, 2, 3), channels)})});
    case 5: return net.map(Fn::relu, {net.batch_norm(net.concat({net.conv(x, 5), net.conv(x, 11, 3)}, 1))});
    default:
      if (channels % 2 != 0) return net.batch_norm(x);
      // Two shuffles in a row make no single View. They stay in NCHW, where nothing is padded.
      return net.batch_norm(net.reshape(
          net.transpose(net.reshape(x, {shape[0], 2, channels / 2, shape[2], shape[3]}), {0, 2, 1, 3, 4}),
          shape));
  }
}

}  // namespace

void grow_at_random(Network& net, int steps) { Grower(net).grow(steps); }

void grow_ragged(Network& net, int64_t batch, int steps) {
  ValueId x = net.conv(net.transpose(net.input({batch, 3, 6, 8}), {0, 3, 1, 2}), 22, 3);
  for (int step = 0; step < steps; ++step) x = ragged_step(net, x);
  net.output(net.conv(x, 8));
}

}  // namespace darter::test
