// Layers in 8-bit floats. Their operands have so few digits that the tensor cores' short sums are exact.
#include "base/f8.h"
#include "case.h"

namespace darter::test {
namespace {

using ir::Fn;
using ir::Residual;
using ir::ValueId;

constexpr int kF8 = ir::Grid::kF8;

// Halves from -most / 2 to most / 2.
Array halves(Maker& m, DType dtype, const Shape& shape, int most) {
  const Array counts = m.random_integers(DType::i32, shape, -most, most), bytes(dtype, shape);
  for (int64_t i = 0; i < bytes.size(); ++i)
    bytes.data()[i] = std::byte{to_f8(static_cast<float>(counts.values<int32_t>()[i]) / 2)};
  return bytes;
}

ValueId real(Maker& m, ValueId bytes, float step) {
  return m.add(ir::Map{{{.fn = Fn::dequantise, .a = step, .b = kF8}}}, {bytes});
}

ValueId add_layer(Maker& m, const Shape& x, int64_t filters, const ir::Conv& op, ValueId residual = -1) {
  std::vector<ValueId> inputs{
      m.input(halves(m, DType::u8, x, 4)),
      m.constant(halves(m, DType::i8, {filters, op.window.size[0], op.window.size[1], x.back()}, 2)),
      m.constant(m.random_integers(DType::i32, {filters}, 1, 2).to(DType::f32)),
      m.constant(m.random_integers(DType::i32, {filters}, -9, 9).to(DType::f32))};
  if (residual >= 0) inputs.push_back(residual);
  return m.add(op, inputs);
}

void layers(Maker& m) {
  using Integer = ir::Conv::Integer;
  const ir::Grid fine{0.125F, kF8};  // Some results lie beyond its range.
  const Shape image{2, 9, 11, 64}, tokens{3, 50, 192};
  const ir::Conv window{same_window(3), 1, {Fn::relu}, Residual::before, Integer{kF8, {2, kF8}, fine}};
  const ValueId bytes = m.input(halves(m, DType::u8, {2, 9, 11, 136}, 8));
  m.output(real(m, add_layer(m, image, 136, window, bytes), fine.step));
  for (const ir::Activation activation : {ir::Activation{}, ir::Activation{Fn::leaky_relu, 0.25F}}) {
    const ir::Conv op{{}, 1, activation, Residual::none, Integer{kF8, {}, fine}};
    m.output(real(m, add_layer(m, tokens, 328, op), fine.step));
  }
  const ValueId term = add_layer(m, tokens, 72, {{}, 1, {}, Residual::none, Integer{kF8}});
  m.output(add_layer(m, tokens, 72, {{}, 1, {}, Residual::after, Integer{kF8}}, term));
  m.output(add_layer(m, tokens, 40, {{}, 1, {Fn::gelu}, Residual::none, Integer{kF8}}));
}

// Rows of 16-bit floats have a kernel of their own, and the Map takes the rest.
void roundings(Maker& m) {
  const ir::Link quantise{.fn = Fn::quantise, .a = 0x1p-3F, .b = kF8};
  for (const float reach : {0.01F, 70.0F}) {
    for (const ValueId x :
         {m.input({5, 37, 64}, -reach, reach), m.input(m.random({5, 37, 3}, -reach, reach))})
      m.output(m.add(ir::Map{{quantise}, DType::u8}, {x}));
  }
  const ir::Map again{{{.fn = Fn::dequantise, .a = 3, .b = kF8}, quantise}, DType::u8};
  m.output(m.add(again, {m.input(halves(m, DType::u8, {7, 64}, 16))}));
}

// Queries of zeros make each result a mean of whole numbers, which is exact. It is rounded to integers too.
void rounded_attention(Maker& m) {
  const auto whole = [&](const Shape& shape, int low, int high) {
    return m.random_integers(DType::i32, shape, low, high).to(DType::f32);
  };
  for (const auto [heads, depth, zero] : {std::array{3, 64, 120}, {37, 48, kF8}, {2, 80, 7}, {2, 128, kF8}}) {
    const Shape keys{2, 128, heads, depth};
    const ValueId result = m.add(ir::Attention{1}, {m.input(whole({2, 75, heads, depth}, 0, 0)),
                                                    m.input(keys), m.input(whole(keys, -4, 4))});
    const ValueId rows = m.add(ir::Reshape{{2, 75, int64_t{heads} * depth}}, {result});
    const ir::Link quantise{.fn = Fn::quantise, .a = 0x1p-6F, .b = static_cast<float>(zero)};
    m.output(depth == 80 ? m.add(ir::Map{{quantise}, DType::u8}, {rows})
                         : m.add(ir::Map{{{Fn::mul, 1}, quantise}, DType::u8},
                                 {rows, m.constant(whole({int64_t{heads} * depth}, 1, 3))}));
  }
}

const bool kRegistered = add_cases({
    {.name = "f8_rounded_attention",
     .build = rounded_attention,
     .cuda_variants = {"hopper_attention+quantise"},
     .hopper_only = true},
    {.name = "f8_layers",
     .build = layers,
     .cuda_variants = {"hopper_fp8_128x64", "hopper_fp8_128x128_x2", "hopper_fp8_128x128_x1"},
     .roundings = 2,
     .hopper_only = true},
    {.name = "f8_roundings", .build = roundings, .cuda_variants = {"quantise_rows"}, .hopper_only = true},
});

}  // namespace
}  // namespace darter::test
