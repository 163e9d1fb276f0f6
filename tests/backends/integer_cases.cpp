// Convolutions in 8 bits. Scales are powers of two, so that every result is exact and a u8 must match to the
// bit.
#include <cmath>

#include "case.h"

namespace darter::test {
namespace {

using ir::Fn;
using ir::Residual;
using ir::ValueId;

struct Layer {
  Shape x;
  int64_t filters;
  ir::Conv op;
  float scale = 0x1p-10F;
};

ValueId bytes(Maker& m, const Shape& shape) { return m.input(m.random_integers(DType::u8, shape, 0, 255)); }

ValueId add_layer(Maker& m, const Layer& layer, ValueId x, Array weights = {}, ValueId residual = -1) {
  const ir::Conv& op = layer.op;
  const Shape filters{layer.filters, op.window.size[0], op.window.size[1], layer.x.back() / op.groups};
  std::vector<float> scales(layer.filters, layer.scale);
  for (size_t i = 0; i < scales.size(); i += 3) scales[i] /= 2;
  std::vector<ValueId> inputs{
      x, m.constant(weights ? weights : m.random_integers(DType::i8, filters, -128, 127)),
      m.constant(Array::of<float>({layer.filters}, scales)),
      m.constant(m.random_integers(DType::i32, {layer.filters}, -20, 20).to(DType::f32))};
  if (residual >= 0) {
    inputs.push_back(residual);
  } else if (op.residual != Residual::none) {
    Shape y = layer.x;
    y.back() = layer.filters;
    inputs.push_back(op.integer.value().residual
                         ? bytes(m, y)
                         : m.input(m.random_integers(DType::i32, y, -99, 99).to(DType::f32)));
  }
  return m.add(op, inputs);
}

// As floats, for a smooth function that may round to the next step.
ValueId steps_of(Maker& m, ValueId x) {
  return m.add(ir::Map{{{.fn = Fn::dequantise, .a = 1}}, DType::f32}, {x});
}

void layers(Maker& m) {
  using Integer = ir::Conv::Integer;
  const Layer all[] = {
      {{2, 9, 11, 64}, 136, {{}, 1, {Fn::relu}, Residual::before, Integer{0, {0.5F, 17}, {2, 0}}}},
      {{2, 13, 10, 48}, 40, {same_window(3), 1, {}, Residual::none, Integer{131, {}, {4, 127}}}},
      {{1, 15, 12, 16},
       24,
       {same_window(5, 2), 1, {Fn::clip, -50, 300}, Residual::none, Integer{255, {}, {2, 33}}}},
      {{2, 9, 11, 64}, 64, {{}, 1, {Fn::clip, 21, INFINITY}, Residual::none, Integer{7, {}, {2, 3}}}},
      {{1, 9, 9, 32},
       16,
       {same_window(3, 1, 6), 1, {Fn::relu}, Residual::after, Integer{9, {1, 200}, {4, 90}}}},
      {{1, 7, 8, 96},
       48,
       {same_window(3), 3, {Fn::leaky_relu, 0.25F}, Residual::before, Integer{77, {}, {2, 100}}}},
      {{1, 7, 8, 64}, 64, {same_window(3), 4, {}, Residual::none, Integer{0, {}, {2, 128}}}},
      {{3, 37, 400}, 72, {{}, 1, {Fn::gelu}, Residual::after, Integer{120}}, 0x1p-14F},
      {{1, 7, 7, 208},
       72,
       {same_window(3), 1, {Fn::silu, 1}, Residual::before, Integer{3, {0.125F, 128}}},
       0x1p-16F}};
  for (const Layer& layer : all) m.output(add_layer(m, layer, bytes(m, layer.x)));
}

// What Hopper's patch kernel takes: windows over one piece of channels and over several, and pointwise layers
// of whole rows of a tile.
void narrow_layers(Maker& m) {
  using Integer = ir::Conv::Integer;
  const Layer exact[] = {
      {{2, 19, 21, 16}, 16, {same_window(3), 1, {}, Residual::after, Integer{200, {1, 9}, {2, 101}}}},
      {{1, 18, 23, 16}, 32, {same_window(3, 2), 1, {Fn::relu}, Residual::none, Integer{17, {}, {2, 0}}}},
      {{1, 20, 20, 80}, 88, {same_window(3), 1, {Fn::relu}, Residual::before, Integer{5, {}, {4, 0}}}},
      {{3, 4, 14, 192}, 104, {{}, 1, {Fn::relu}, Residual::before, Integer{128, {1, 0}, {2, 0}}}},
      {{1, 40, 16}, 8, {{}, 1, {}, Residual::none, Integer{0, {}, {1, 128}}}}};
  for (const Layer& layer : exact) m.output(add_layer(m, layer, bytes(m, layer.x)));
}

// A detector's SiLUs: alone, before a residual, and after one that is upsampled.
void smooth_layers(Maker& m) {
  using Integer = ir::Conv::Integer;
  const ir::Activation silu{Fn::silu, 1};
  for (const Residual order : {Residual::none, Residual::after}) {
    const ir::Grid added = order == Residual::after ? ir::Grid{0.25F, 99} : ir::Grid{};
    const Layer layer{{2, 12, 10, 32}, 48, {same_window(3), 1, silu, order, Integer{128, added, {1, 131}}}};
    m.output(steps_of(m, add_layer(m, layer, bytes(m, layer.x))));
  }
  const Layer small{{2, 3, 6, 64}, 48, {{}, 1, {}, Residual::none, Integer{128}}},
      large{{2, 6, 12, 32}, 48, {{}, 1, silu, Residual::before, Integer{128, {}, {1, 131}}}};
  std::vector<ValueId> inputs{add_layer(m, small, bytes(m, small.x))};
  for (const int64_t extent : {6, 12}) {
    std::vector<int32_t> sources(extent);
    for (int i = 0; i < extent; ++i) sources[i] = i / 2;
    inputs.push_back(m.constant(Array::of({extent, 1}, sources)));
    inputs.push_back(m.constant(Array::full(DType::f32, {extent, 1}, 1)));
  }
  const ValueId result = add_layer(m, large, bytes(m, large.x), {}, m.add(ir::Resize{}, inputs));
  m.output(steps_of(m, result));
}

// Each block then has several tiles, and both of its consumers more than one.
void many_tiles(Maker& m) {
  const Layer layer{{5, 160, 150, 16},
                    8,
                    {same_window(3), 1, {Fn::relu}, Residual::before, ir::Conv::Integer{40, {1, 3}, {2, 0}}}};
  m.output(add_layer(m, layer, bytes(m, layer.x)));
}

// The epilogues that Hopper has code for. Only results that stay inside the graph are 16-bit floats, and a
// smooth function may round to the next step.
void epilogue_forms(Maker& m) {
  using Integer = ir::Conv::Integer;
  const ir::Conv exact[] = {{{}, 1, {Fn::relu}, Residual::none, Integer{0, {}, {2, 0}}},
                            {{}, 1, {Fn::clip, 0, 100}, Residual::none, Integer{0, {}, {2, 0}}},
                            {{}, 1, {Fn::relu}, Residual::before, Integer{7, {}, {2, 0}}}};
  const ir::Conv rounded[] = {{{}, 1, {Fn::silu, 1}, Residual::none, Integer{128, {}, {0.5F, 1}}},
                              {{}, 1, {Fn::gelu}, Residual::none, Integer{128, {}, {0.5F, 1}}},
                              {{}, 1, {}, Residual::none, Integer{128}},
                              {{}, 1, {}, Residual::after, Integer{128}},
                              {{}, 1, {Fn::relu}, Residual::before, Integer{0, {0.5F, 17}}}};
  const Shape shape{2, 13, 11, 144};
  const ValueId x = bytes(m, shape);
  for (const ir::Conv& op : exact) m.output(add_layer(m, {shape, 328, op}, x));
  for (const ir::Conv& op : rounded) {
    const ir::Link after = op.integer.value().y ? ir::Link{.fn = Fn::dequantise, .a = 1} : ir::Link{Fn::neg};
    m.output(m.add(ir::Map{{after}, DType::f32}, {add_layer(m, {shape, 328, op}, x)}));
  }
}

// A layer whose floats another adds, with either one first. They are whole numbers that any precision holds.
void shortcuts(Maker& m) {
  using Integer = ir::Conv::Integer;
  const Layer strided{{3, 98, 126, 32}, 200, {same_window(3, 2), 1, {}, Residual::none, Integer{100}}},
      pointwise{{3, 49, 63, 160}, 200, {{}, 1, {}, Residual::none, Integer{100}}};
  for (auto [first, adder] : {std::pair(strided, pointwise), std::pair(pointwise, strided)}) {
    first.scale = 2;
    const int side = first.op.window.size[0];
    const ValueId term =
        add_layer(m, first, m.input(m.random_integers(DType::u8, first.x, 99, 101)),
                  m.random_integers(DType::i8, {first.filters, side, side, first.x.back()}, -1, 1));
    adder.op.activation = {Fn::relu};
    adder.op.residual = Residual::before;
    adder.op.integer.value().y = {1, 0};
    m.output(add_layer(m, adder, bytes(m, adder.x), {}, term));
  }
}

// Where the terms' units differ by whole factors, mma.sync takes both in one sum. Each order, with zero
// points.
void summed_terms(Maker& m) {
  using Integer = ir::Conv::Integer;
  const Layer windowed{{2, 17, 21, 80}, 136, {same_window(3, 2), 1, {}, Residual::none, Integer{100}}},
      strided{{2, 17, 21, 48}, 136, {{.stride = {2, 2}}, 1, {}, Residual::none, Integer{0}}},
      pointwise{{2, 9, 11, 160}, 136, {{}, 1, {}, Residual::none, Integer{100}}};
  for (auto [first, adder, ratio] :
       {std::tuple(windowed, pointwise, 2.0F), std::tuple(pointwise, windowed, 0.25F),
        std::tuple(strided, pointwise, 1.0F), std::tuple(strided, pointwise, 0.5F)}) {
    const auto small = [&](const Layer& layer, ValueId residual) {
      const int side = layer.op.window.size[0], zero = layer.op.integer.value().x_zero;
      return add_layer(
          m, layer, m.input(m.random_integers(DType::u8, layer.x, std::max(zero - 1, 0), zero + 1)),
          m.random_integers(DType::i8, {layer.filters, side, side, layer.x.back()}, -1, 1), residual);
    };
    first.scale = 2;
    adder.scale = 2 / ratio;
    adder.op.activation = {Fn::relu};
    adder.op.residual = Residual::before;
    adder.op.integer.value().y = {2, 0};
    m.output(small(adder, small(first, -1)));
  }
}

// A bottleneck's expansion and the next reduction, with each size of the chain kernel. A shortcut's floats
// are whole numbers that any precision holds.
void chains(Maker& m) {
  using Integer = ir::Conv::Integer;
  for (const auto [depth, shortcut, tail] :
       {std::array{64, 0, 48}, {16, 0, 128}, {112, 0, 80}, {192, 0, 144}, {48, 64, 64}, {64, 16, 32}}) {
    Layer middle{
        {3, 13, 11, depth}, 272, {{}, 1, {Fn::relu}, Residual::before, Integer{depth, {0.5F, 17}, {2, 0}}}};
    ValueId term = -1;
    if (shortcut > 0) {
      const Layer strided{
          {3, 25, 22, shortcut}, 272, {{.stride = {2, 2}}, 1, {}, Residual::none, Integer{100}}, 2};
      term = add_layer(m, strided, m.input(m.random_integers(DType::u8, strided.x, 99, 101)),
                       m.random_integers(DType::i8, {272, 1, 1, shortcut}, -1, 1));
      middle.op.integer = Integer{depth, {}, {2, 0}};
    }
    const ValueId wide = add_layer(m, middle, bytes(m, middle.x), {}, term);
    m.output(add_layer(
        m, {{3, 13, 11, 272}, tail, {{}, 1, {Fn::relu}, Residual::none, Integer{0, {}, {1, 0}}}}, wide));
    m.output(wide);
  }
}

// Rounding floats, by itself and as part of a Norm. A normalised value may land on the step beside the exact
// one's, so those steps are compared as floats.
void rounded_rows(Maker& m) {
  const ir::Link quantise{.fn = Fn::quantise, .a = 0x1p-7F, .b = 99};
  const auto whole = [&](int most) {
    return m.constant(m.random_integers(DType::i32, {72}, -most, most).to(DType::f32));
  };
  const ValueId x = m.input({5, 67, 72});
  m.output(m.add(ir::Map{{quantise}, DType::u8}, {x}));
  m.output(m.add(ir::Map{{{Fn::mul, 1}, quantise}, DType::u8}, {x, whole(2)}));
  const ValueId normed = m.add(ir::Norm{}, {m.input({5, 7, 72}), whole(2), whole(2)});
  const ValueId steps = m.add(ir::Map{{{Fn::mul, 1}, {.fn = Fn::quantise, .a = 0.125F, .b = 200}}, DType::u8},
                              {normed, whole(2)});
  m.output(m.add(ir::Map{{{.fn = Fn::dequantise, .a = 1}}}, {steps}));
}

// A first layer in floats, whose pool is rounded for the layers in 8 bits.
void rounded_pool(Maker& m) {
  const ValueId stem = m.conv(m.input({2, 45, 38, 3}), 72, {same_window(7, 2), 1, {Fn::relu}});
  const ValueId pooled = m.add(ir::Pool{ir::Pool::Kind::max, same_window(3, 2)}, {stem});
  const ValueId factors = m.constant(m.random_integers(DType::i32, {72}, 1, 2).to(DType::f32));
  const ValueId steps =
      m.add(ir::Map{{{Fn::mul, 1}, {.fn = Fn::quantise, .a = 0.5F, .b = 120}}, DType::u8}, {pooled, factors});
  const ValueId unpooled =
      m.add(ir::Map{{{.fn = Fn::quantise, .a = 0.25F, .b = 120}}, DType::u8},
            {m.conv(m.input({2, 21, 250, 3}), 16, {same_window(3, 2), 1, {Fn::silu, 1}})});
  for (const ValueId result : {steps, unpooled})
    m.output(m.add(ir::Map{{{.fn = Fn::dequantise, .a = 1}}}, {result}));
}

// Instructions that add pairs of products in 16 bits would saturate.
void extremes(Maker& m) {
  for (const int weight : {-128, 127}) {
    for (const int zero : {0, 255}) {
      const Layer layer{{1, 4, 5, 512},
                        8,
                        {same_window(3), 1, {}, Residual::none, ir::Conv::Integer{zero, {}, {2, 128}}},
                        0x1p-20F};
      m.output(add_layer(m, layer, m.input(Array::full(DType::u8, layer.x, 255 - zero)),
                         Array::full(DType::i8, {8, 3, 3, 512}, weight)));
    }
  }
}

// Weights of seven bits take the products that add in 16 bits, and enough pixels take Winograd's method.
void bounded_weights(Maker& m) {
  using Integer = ir::Conv::Integer;
  const Layer all[] = {
      {{1, 9, 11, 64}, 88, {{}, 1, {Fn::relu}, Residual::before, Integer{5, {0.5F, 17}, {2, 3}}}},
      {{2, 30, 27, 64}, 88, {same_window(3), 1, {Fn::relu}, Residual::before, Integer{131, {1, 7}, {4, 9}}}},
      {{1, 33, 35, 144},
       48,
       {same_window(3), 2, {Fn::hard_swish, 0.25F, 0.5F}, Residual::after, Integer{255}}},
      {{1, 8, 8, 128}, 64, {same_window(3), 1, {Fn::clip, -9, 90}, Residual::none, Integer{0, {}, {1, 40}}}},
      {{1, 26, 29, 52},
       40,
       {same_window(3), 1, {Fn::leaky_relu, 0.25F}, Residual::none, Integer{20, {}, {2, 99}}}}};
  for (const Layer& layer : all) {
    const Shape filters{layer.filters, layer.op.window.size[0], layer.op.window.size[1],
                        layer.x.back() / layer.op.groups};
    m.output(add_layer(m, layer, bytes(m, layer.x), m.random_integers(DType::i8, filters, -64, 64)));
  }
}

// Pixels and weights in the patterns that make Winograd's points largest. Around 114 channels the sums
// outgrow what its transform keeps.
void winograd_extremes(Maker& m) {
  for (const int64_t channels : {112, 116}) {
    for (const int period : {1, 2, 4}) {
      const Layer layer{
          {1, 24, 24, channels}, 32, {same_window(3), 1, {}, Residual::none, ir::Conv::Integer{255}}, 1};
      const Array x(DType::u8, layer.x), weights(DType::i8, {32, 3, 3, channels});
      for (int64_t i = 0; i < x.size(); ++i) {
        const int64_t pixel = i / channels;
        x.values<uint8_t>()[i] =
            (pixel % period * 2 < period) == (pixel / 24 % period * 2 < period) ? 255 : 0;
      }
      for (int64_t i = 0; i < weights.size(); ++i) {
        const int64_t tap = i / channels % 9, filter = i / channels / 9;
        weights.values<int8_t>()[i] =
            (filter % 2 == 0) == (filter % 4 < 2 || tap % 2 == 0) ? INT8_MIN : INT8_MAX;
      }
      m.output(add_layer(m, layer, m.input(x), weights));
    }
  }
}

// From planes, from pixels with a factor for each channel, and from u8.
void first_layers(Maker& m) {
  const ir::Link quantise{.fn = Fn::quantise, .a = 0.25F, .b = 101};
  for (const int64_t channels : {2, 3, 4}) {
    const Layer layer{{2, 19, 37, channels},
                      24,
                      {same_window(channels == 3 ? 7 : 3, 2),
                       1,
                       {Fn::relu},
                       Residual::none,
                       ir::Conv::Integer{101, {}, {1, 0}}}};
    const ValueId planes = m.add(ir::Transpose{{0, 2, 3, 1}}, {m.input({2, channels, 19, 37}, -50, 50)});
    m.output(add_layer(m, layer, m.add(ir::Map{{quantise}, DType::u8}, {planes})));
    const std::vector<ValueId> scaled{m.input(layer.x, -50, 50), m.constant(m.random({channels}))};
    m.output(add_layer(m, layer, m.add(ir::Map{{{Fn::mul, 1}, quantise}, DType::u8}, scaled)));
    m.output(add_layer(m, layer, bytes(m, layer.x)));
  }
}

// What a Norm and a layer quantise themselves.
void evened_results(Maker& m) {
  const auto evened = [&](ValueId x, float step) {
    const Array factors = m.random_integers(DType::i32, {m.graph.shape(x).back()}, 1, 3).to(DType::f32);
    return m.add(ir::Map{{{Fn::mul, 1}, {.fn = Fn::quantise, .a = step, .b = 90}}, DType::u8},
                 {x, m.constant(factors)});
  };
  for (const int size : {1, 3}) {
    const Layer layer{
        {1, 21, 22, 64}, 72, {same_window(size), 1, {Fn::relu}, Residual::after, ir::Conv::Integer{7}}};
    m.output(evened(add_layer(m, layer, bytes(m, layer.x)), 8));
  }
  // Rows of ones and minus ones are their own norm.
  std::vector<float> signs(200);
  for (size_t i = 0; i < signs.size(); ++i) signs[i] = (i + i / 40) % 2 == 0 ? 1 : -1;
  const auto whole = [&] { return m.constant(m.random_integers(DType::i32, {40}, -20, 20).to(DType::f32)); };
  m.output(evened(m.add(ir::Norm{}, {m.input(Array::of({5, 40}, signs)), whole(), whole()}), 1));
}

// A depthwise layer in floats between layers in 8 bits. All values are small whole numbers or halves of them.
struct Block {
  Shape x;
  int64_t wide;  // Channels. If x has as many, there is no expansion.
  ir::Window window;
  ir::Activation activation;
  int64_t filters;  // Of the projection, if there is one.
  ir::Grid residual, y;
  bool evened = false;
};

ValueId add_block(Maker& m, const Block& block) {
  using Integer = ir::Conv::Integer;
  const auto whole = [&](const Shape& shape, int low, int high) {
    return m.random_integers(DType::i32, shape, low, high).to(DType::f32);
  };
  const auto rounded = [&](ValueId x, ir::Grid grid) {
    const ir::Link quantise{.fn = Fn::quantise, .a = grid.step, .b = static_cast<float>(grid.zero)};
    if (!block.evened) return m.add(ir::Map{{quantise}, DType::u8}, {x});
    return m.add(ir::Map{{{Fn::mul, 1}, quantise}, DType::u8},
                 {x, m.constant(whole({m.graph.shape(x).back()}, 1, 3))});
  };
  ValueId x = -1;
  if (block.x.back() == block.wide) {
    x = m.input(whole(block.x, -9, 9));
  } else {
    x = add_layer(m, {block.x, block.wide, {{}, 1, block.activation, Residual::none, Integer{100}}, 1},
                  m.input(m.random_integers(DType::u8, block.x, 98, 102)),
                  m.random_integers(DType::i8, {block.wide, 1, 1, block.x.back()}, -2, 2));
  }
  const Array filters = whole({block.wide, block.window.size[0], block.window.size[1], 1}, -1, 1);
  x = m.add(ir::Conv{block.window, static_cast<int>(block.wide), block.activation},
            {x, m.constant(filters), m.constant(whole({block.wide}, 1, 1)),
             m.constant(whole({block.wide}, -9, 9))});
  x = rounded(x, {0.5F, 20});
  if (block.filters == 0) return x;
  const Integer integer{20, block.residual, block.evened ? ir::Grid{} : block.y};
  x = add_layer(m,
                {m.graph.shape(x),
                 block.filters,
                 {{}, 1, {}, block.evened || block.residual ? Residual::after : Residual::none, integer}},
                x);
  return block.evened ? rounded(x, block.y) : x;
}

void mobile_blocks(Maker& m) {
  const Block all[] = {{{2, 19, 23, 24}, 144, same_window(3), {Fn::clip, 0, 40}, 24, {0.5F, 17}, {2, 128}},
                       {{1, 37, 30, 16}, 88, same_window(5, 2), {Fn::relu}, 72},
                       {{1, 33, 16, 20}, 20, same_window(3), {Fn::leaky_relu, 0.5F}, 16, {}, {1, 99}, true},
                       {{3, 7, 7, 160}, 200, same_window(3, 1, 2), {Fn::leaky_relu, 0.5F}, 0, {}, {}, true},
                       {{1, 12, 9, 36}, 36, same_window(3, 2), {}, 0}};
  for (const Block& block : all) m.output(add_block(m, block));
}

void picks(Maker& m) {
  for (const int64_t channels : {4, 48, 72, 280}) {
    const ValueId x = bytes(m, {2, 3, 4, channels});
    const auto table = [&](const std::vector<int32_t>& indices) {
      return std::vector{m.constant(Array::of({std::ssize(indices), 1}, indices)),
                         m.constant(Array::full(DType::f32, {std::ssize(indices), 1}, 1))};
    };
    const std::vector<ValueId> rows = table({0, 0, 1, 1, 2}), columns = table({0, 1, 1, 2, 3, 3, 3});
    const ValueId larger = m.add(ir::Resize{}, {x, rows[0], rows[1], columns[0], columns[1]});
    m.output(m.add(ir::Concat{3}, {larger, m.add(ir::Pool{ir::Pool::Kind::max, same_window(3)}, {larger})}));
    for (const int size : {3, 7})
      m.output(m.add(ir::Pool{ir::Pool::Kind::max, same_window(size, 2)}, {bytes(m, {1, 9, 8, channels})}));
  }
}

void conversions(Maker& m) {
  const ir::Link quantise{.fn = Fn::quantise, .a = 0.25F, .b = 101},
      dequantise{.fn = Fn::dequantise, .a = 0.375F, .b = 140};
  for (const Shape& shape : {Shape{3, 7, 40}, Shape{5, 13}}) {
    const ValueId steps = m.add(ir::Map{{quantise}, DType::u8}, {m.input(shape, -50, 50)}),
                  other = bytes(m, shape);
    const ValueId moved = m.add(ir::Map{{dequantise, quantise}, DType::u8}, {other});
    m.output(m.add(ir::Concat{static_cast<int>(shape.size()) - 1}, {steps, moved, other}));
    m.output(m.add(ir::Map{{dequantise}}, {other}));
  }
  for (const Shape& factors : {Shape{76}, Shape{3, 1, 76}}) {
    const std::vector<ValueId> inputs{
        m.input(m.random_integers(DType::i32, {3, 5, 76}, -99, 99).to(DType::f32)),
        m.input(m.random_integers(DType::i32, factors, -3, 3).to(DType::f32))};
    m.output(m.add(ir::Map{{{Fn::mul, 1}, {.fn = Fn::quantise, .a = 2, .b = 77}}, DType::u8}, inputs));
  }
}

const bool kRegistered = add_cases({
    {"integer_layers",
     layers,
     {"hopper_int8_128x128_x1", "hopper_int8_128x64_x2", "hopper_int8_128x256", "hopper_int8_patch_64x32",
      "hopper_int8_patch_64x64", "mma_128x256", "mma_128x128", "mma_128x64", "mma_64x64", "mma_128x32",
      "mma_64x32", "mma_64x64_split2", "mma_patch_256x64", "mma_patch_128x64", "mma_patch_256x32",
      "mma_patch_128x32", "mma_patch_64x32"}},
    {"integer_narrow_layers",
     narrow_layers,
     {"hopper_int8_patch_128x16", "hopper_int8_patch_64x32", "hopper_int8_patch_64x48",
      "hopper_int8_patch_64x64", "hopper_int8_patch_64x80", "hopper_int8_128x64"}},
    {.name = "integer_smooth_layers",
     .build = smooth_layers,
     .cuda_variants = {"hopper_int8_patch_64x48+upsample", "hopper_int8_patch_128x16+upsample",
                       "hopper_int8_patch_64x80", "hopper_int8_128x64"},
     .roundings = 2,
     .hopper_only = true},
    {"integer_many_tiles",
     many_tiles,
     {"hopper_int8_128x128_x2", "hopper_int8_128x64_x1", "hopper_int8_128x256_x1", "hopper_int8_patch_128x16",
      "hopper_int8_patch_64x80", "mma_128x32"},
     1,
     true},
    {"integer_epilogue_forms",
     epilogue_forms,
     {"hopper_int8_128x128", "hopper_int8_128x64", "hopper_int8_128x256_x2", "mma_128x128", "mma_64x64",
      "mma_128x64_split2"}},
    {"integer_summed_terms",
     summed_terms,
     {"mma_128x256+int8+shortcut", "mma_128x128+int8+shortcut", "mma_128x64+int8+shortcut",
      "mma_64x32+int8+shortcut"},
     2},
    {"integer_shortcuts",
     shortcuts,
     {"hopper_int8_128x128_x1", "hopper_int8_128x64_x2", "hopper_int8_128x256"},
     1,
     true},
    {"integer_chains", chains, {"mma_chain_16x4+int8", "mma_chain_32x3+int8"}},
    {"integer_rounded_rows", rounded_rows, {"quantise_rows"}},
    {"integer_rounded_pool",
     rounded_pool,
     {"mma_patch_256x64+pool+quantise", "hopper_stem_pool+quantise", "hopper_stem+quantise"},
     2},
    {"integer_extremes", extremes},
    {"integer_conversions", conversions},
    {.name = "integer_bounded_weights", .build = bounded_weights, .cpu_only = true},
    {.name = "integer_winograd_extremes", .build = winograd_extremes, .cpu_only = true},
    {.name = "integer_first_layers", .build = first_layers, .cpu_only = true},
    {.name = "integer_evened_results", .build = evened_results, .cpu_only = true},
    {.name = "integer_mobile_blocks", .build = mobile_blocks, .cpu_only = true},
    {"integer_picks", picks},
});

}  // namespace
}  // namespace darter::test
