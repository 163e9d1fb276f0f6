// Convolutions in 8 bits. Scales are powers of two, so that every result is exact and a u8 must match to the
// bit.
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

ValueId add_layer(Maker& m, const Layer& layer, ValueId x, Array weights = {}) {
  const ir::Conv& op = layer.op;
  const Shape filters{layer.filters, op.window.size[0], op.window.size[1], layer.x.back() / op.groups};
  std::vector<float> scales(layer.filters, layer.scale);
  for (size_t i = 0; i < scales.size(); i += 3) scales[i] /= 2;
  std::vector<ValueId> inputs{
      x, m.constant(weights ? weights : m.random_integers(DType::i8, filters, -128, 127)),
      m.constant(Array::of<float>({layer.filters}, scales)),
      m.constant(m.random_integers(DType::i32, {layer.filters}, -20, 20).to(DType::f32))};
  if (op.residual != Residual::none) {
    Shape y = layer.x;
    y.back() = layer.filters;
    inputs.push_back(op.integer.value().residual
                         ? bytes(m, y)
                         : m.input(m.random_integers(DType::i32, y, -99, 99).to(DType::f32)));
  }
  return m.add(op, inputs);
}

void layers(Maker& m) {
  using Integer = ir::Conv::Integer;
  const Layer all[] = {
      {{2, 9, 11, 64}, 136, {{}, 1, {Fn::relu}, Residual::before, Integer{0, {0.5F, 17}, {2, 0}}}},
      {{2, 13, 10, 48}, 40, {same_window(3), 1, {}, Residual::none, Integer{131, {}, {4, 127}}}},
      {{1, 15, 12, 16},
       24,
       {same_window(5, 2), 1, {Fn::clip, -50, 300}, Residual::none, Integer{255, {}, {2, 33}}}},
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

// Each block then has several tiles, and both of its consumers more than one.
void many_tiles(Maker& m) {
  const Layer layer{{3, 160, 150, 16},
                    8,
                    {same_window(3), 1, {Fn::relu}, Residual::before, ir::Conv::Integer{40, {1, 3}, {2, 0}}}};
  m.output(add_layer(m, layer, bytes(m, layer.x)));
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
}

const bool kRegistered = add_cases({
    {"integer_layers",
     layers,
     {"hopper_int8_128x128", "hopper_int8_128x64", "mma_256x128", "mma_128x128", "mma_128x64", "mma_64x64",
      "mma_128x32", "mma_64x32", "mma_64x64_split2"}},
    {"integer_many_tiles", many_tiles, {"hopper_int8_128x128", "hopper_int8_128x64", "mma_128x32"}, 1, true},
    {"integer_extremes", extremes},
    {"integer_conversions", conversions},
});

}  // namespace
}  // namespace darter::test
