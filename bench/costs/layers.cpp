#include "layers.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "cuda/choice/families.h"
#include "cuda/mma/chain/layers.h"

namespace darter::costs {
namespace {

// The standard fixes the engine's numbers, but not those of its distributions.
class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}

  double unit() { return static_cast<double>(engine_()) / 0x1p32; }
  bool chance(double share) { return unit() < share; }
  // Each doubling is as likely as any other.
  int64_t between(double low, double high) { return std::llround(low * std::pow(high / low, unit())); }
  int64_t channels(double low, double high) {
    return round_up<int64_t>(between(low, high), int64_t{8} << engine_() % 4);
  }

 private:
  std::mt19937 engine_;
};

ir::Window square_window(int size, int stride) {
  return {.size = {size, size},
          .stride = {stride, stride},
          .pad_begin = {size / 2, size / 2},
          .pad_end = {size / 2, size / 2}};
}

// Views of one run of noise. Each starts elsewhere, so the back end takes them for different weights.
Array noise(const Shape& shape, int start) {
  static const Array values = [] {
    Array made(DType::f32, {int64_t{1} << 23});
    Dice dice(0);
    for (float& value : made.values<float>()) value = static_cast<float>(dice.unit() - 0.5) / 8;
    return made;
  }();
  return values.view(shape, dense_strides(shape), start);
}

ir::ValueId add_conv(ir::Graph& graph, ir::ValueId x, int64_t filters, const ir::Conv& op,
                     ir::ValueId residual, int copy) {
  const Shape weights{filters, op.window.size[0], op.window.size[1], graph.shape(x).back() / op.groups};
  const auto steps = [&] {
    const Array made(DType::i8, weights);
    std::ranges::transform(noise(weights, copy).floats(), made.values<int8_t>().begin(),
                           [](float value) { return static_cast<int8_t>(value * 2000); });
    return made;
  };
  std::vector<ir::ValueId> inputs{
      x, graph.add_constant(op.integer ? steps() : noise(weights, copy)),
      graph.add_constant(Array::full(DType::f32, {filters}, op.integer ? 1e-3 : 1)),
      graph.add_constant(noise({filters}, copy))};
  if (op.residual != ir::Residual::none) inputs.push_back(residual);
  ir::Node& node = graph.add_node(op, inputs);
  node.precision = Precision::f16;
  if (graph.dtype(node.outputs[0]) == DType::f32) graph.values[node.outputs[0]].type.dtype = DType::f16;
  return node.outputs[0];
}

}  // namespace

Layer::Layer(int number) {
  constexpr std::array kTurns{Group::hopper, Group::mma, Group::hopper, Group::depthwise, Group::hopper};
  const bool is_middle = number >= kFirstMiddleLayer;
  group_ = is_middle ? Group::mma : number >= kLargeLayers ? Group::direct : kTurns[number % kTurns.size()];
  held_out_ = number % 3 == 0;
  if (number >= kFirstChain) {
    draw_chain(number);
    return;
  }
  Dice dice(number + 1);
  do {
    const int64_t batch = dice.chance(0.3) ? 1 : dice.between(2, 128);
    const int64_t height = dice.between(6, 170);
    const int64_t width = dice.chance(0.7) ? height : dice.between(6, 170);
    const int stride = dice.chance(0.2) ? 2 : 1;
    conv_ = {.activation = {dice.chance(0.35) ? ir::Fn::silu : ir::Fn::relu, 1}};
    int64_t channels = 0;
    if (group_ == Group::depthwise) {
      expands_ = dice.chance(0.5);
      channels = expands_ ? round_up<int64_t>(dice.between(16, 192), 8) : dice.channels(16, 1200);
      filters_ = expands_ ? channels * dice.between(2, 6) : channels;
      conv_.window = square_window(dice.chance(0.55)                             ? 3
                                   : expands_ || stride == 2 || dice.chance(0.5) ? 5
                                                                                 : 7,
                                   stride);
      conv_.groups = static_cast<int>(filters_);
    } else {
      const bool pointwise = dice.chance(0.55);
      channels = dice.channels(16, pointwise ? 3072 : 640);
      filters_ = dice.channels(std::max(16.0, static_cast<double>(channels) / 6),
                               static_cast<double>(channels) * (pointwise ? 6 : 2));
      conv_.window = pointwise ? square_window(1, 1) : square_window(dice.chance(0.9) ? 3 : 5, stride);
      if (stride == 1 && dice.chance(0.3)) conv_.residual = ir::Residual::before;
    }
    input_ = {batch, height, width, channels};
    if (is_middle) {
      // Networks double their channels where they halve their sides.
      const int64_t side = dice.between(7, 80);
      filters_ = round_up(dice.between(1500, 6000) / side, 32);
      input_ = {dice.between(2, 16), side * stride, side * stride,
                dice.chance(0.7) ? filters_ : round_up(filters_ / 2, 16)};
      conv_.window = square_window(3, stride);
    } else if (group_ == Group::mma && dice.chance(0.15)) {
      // Only the portable kernels have a choice of ways to run a stem.
      input_ = {batch, 4 * height, 4 * width, 3};
      filters_ = dice.channels(16, 96);
      conv_ = {square_window(dice.chance(0.6) ? 3 : 7, dice.chance(0.8) ? 2 : 1), 1, conv_.activation};
    }
  } while (!is_ordinary());
}

// Bottlenecks in floats and in 8 bits, and MLPs.
void Layer::draw_chain(int number) {
  Dice dice(number + 1);
  group_ = Group::chain;
  const bool is_integer = dice.chance(0.45), is_mlp = !is_integer && dice.chance(0.35);
  on_hopper_ = is_integer && dice.chance(0.5);
  cuda::MmaChainSize size{};
  do {
    size = cuda::kMmaChainSizes[static_cast<size_t>(dice.unit() * cuda::kMmaChainSizes.size())];
  } while ((is_integer && size.depth % 64 != 0) ||
           (is_mlp && (size.shortcut > 0 || size.tail != size.depth)));
  const int64_t fewer = dice.chance(0.7) ? 0 : 16;
  shortcut_ = size.shortcut;
  tail_ = size.tail - fewer;
  filters_ = std::max((size.depth - fewer) * (dice.chance(0.75) ? 4 : 2), 2 * tail_);
  input_ = {1, 1, dice.between(2000, 100e6 / static_cast<double>(filters_)), size.depth - fewer};
  conv_ = {.activation = {is_mlp ? ir::Fn::gelu : ir::Fn::relu},
           .residual = is_mlp ? ir::Residual::none : ir::Residual::before};
  if (is_integer) conv_.integer = {0, shortcut_ > 0 ? ir::Grid{} : ir::Grid{1, 0}, {1, 0}};
}

ir::Graph Layer::chain_graph(int copies) const {
  const bool is_mlp = conv_.residual == ir::Residual::none;
  const DType dtype = conv_.integer ? DType::u8 : DType::f16;
  ir::Graph graph;
  const ir::ValueId x = graph.add_input({dtype, input_}, "x");
  const ir::ValueId other = graph.add_input({dtype,
                                             {1, 1, input_[2],
                                              is_mlp          ? tail_
                                              : shortcut_ > 0 ? shortcut_
                                                              : filters_}},
                                            "other");
  ir::Conv shortcut,
      tail = is_mlp ? ir::Conv{.residual = ir::Residual::after} : ir::Conv{{}, 1, conv_.activation};
  if (conv_.integer) {
    shortcut.integer = ir::Conv::Integer{};
    tail.integer = {0, {}, {1, 0}};
  }
  for (int copy = 0; copy < copies; ++copy) {
    const ir::ValueId added =
        shortcut_ > 0 ? add_conv(graph, other, filters_, shortcut, -1, copies + copy) : other;
    const ir::ValueId wide = add_conv(graph, x, filters_, conv_, added, copy);
    if (!is_mlp) graph.outputs.push_back({"wide" + std::to_string(copy), wide});
    graph.outputs.push_back({"y" + std::to_string(copy), add_conv(graph, wide, tail_, tail, other, copy)});
  }
  return graph;
}

// No larger than the layers of common models at a large batch.
bool Layer::is_ordinary() const {
  const int64_t pixels = input_[0] * input_[1] * input_[2];
  const int64_t weights =
      filters_ * conv_.window.size[0] * conv_.window.size[1] * std::max<int64_t>(input_[3] / conv_.groups, 1);
  if (group_ == Group::direct && pixels * weights > 600'000'000) return false;
  return weights <= 3'000'000 && pixels * weights <= 60'000'000'000 &&
         pixels * std::max(input_[3], filters_) <= 100'000'000;
}

cuda::Card Layer::adapt(cuda::Card card) const {
  card.hopper_kernels = group_ == Group::hopper || on_hopper_;
  return card;
}

ir::Graph Layer::graph(int copies) const {
  if (group_ == Group::chain) return chain_graph(copies);
  ir::Graph graph;
  const ir::ValueId x = graph.add_input({DType::f16, input_}, "x");
  const ir::ValueId residual =
      graph.add_input({DType::f16, {input_[0], input_[1], input_[2], filters_}}, "residual");
  for (int copy = 0; copy < copies; ++copy) {
    const ir::ValueId wide =
        expands_ ? add_conv(graph, x, filters_, {.activation = conv_.activation}, -1, copy) : x;
    graph.outputs.push_back(
        {"y" + std::to_string(copy), add_conv(graph, wide, filters_, conv_, residual, copy)});
  }
  return graph;
}

cuda::Candidates Layer::candidates(const cuda::Card& card, const plan::Layout& layout) const {
  const std::vector<bool> taken(layout.graph.nodes.size());
  const cuda::Start start{card, layout, 0, taken};
  if (group_ == Group::chain) {
    cuda::Candidates all = cuda::kMmaChain.offer(start);
    all.push_back({{.kernel = std::string(kApart)},
                   nullptr,
                   cuda::find_mma_chain(start).value().microseconds_apart(card)});
    return all;
  }
  cuda::Candidates all = cuda::candidates_at(start);
  std::erase_if(all, [&](const cuda::Candidate& candidate) {
    return candidate.step.nodes.size() != (expands_ ? 2 : 1) ||
           candidate.step.kernel.starts_with("direct") != (group_ == Group::direct);
  });
  return all;
}

}  // namespace darter::costs
