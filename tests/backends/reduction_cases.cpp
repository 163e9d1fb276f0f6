// The primitives that work along an axis: Reduce, Scan, Softmax and the norms.
#include <limits>

#include "base/format.h"
#include "case.h"

namespace darter::test {
namespace {

using ir::ValueId;
using Kind = ir::Reduce::Kind;

// Sums are of positive numbers, so that a single result is not lost to cancellation.
Case reduce(const std::string& name, const Shape& shape, int first, int last) {
  return {
      "reduce_" + name, [=](Maker& m) {
        const ValueId x = m.input(shape, 0, 1);
        for (const Kind kind : {Kind::sum, Kind::mean, Kind::min, Kind::max, Kind::arg_min, Kind::arg_max}) {
          const ValueId y = m.add(ir::Reduce{kind, first, last}, {x});
          m.output(kind == Kind::sum ? m.wide(y) : y);
        }
      }};
}

void every_kind(Maker& m, ValueId x, int axis) {
  for (int kind = 0; kind <= static_cast<int>(Kind::arg_max); ++kind) {
    m.output(m.add(ir::Reduce{static_cast<Kind>(kind), axis, axis}, {x}));
  }
}

void reduce_nan(Maker& m) {
  const Array x = m.random({5, 40}, 0.8F, 1.2F);
  for (const int index : {43, 77, 160}) x.values<float>()[index] = std::numeric_limits<float>::quiet_NaN();
  const ValueId input = m.input(x);
  every_kind(m, input, 0);
  every_kind(m, input, 1);
}

// A maximum that started from zero would pass on positive numbers.
void reduce_negative(Maker& m) {
  const ValueId x = m.input({3, 700, 24}, -3, -1);
  for (const int axis : {1, 2}) m.output(m.add(ir::Reduce{Kind::max, axis, axis}, {x}));
}

void reduce_integers(Maker& m) {
  every_kind(m, m.input(m.random_integers(DType::i32, {7, 9, 5}, -3, 3)), 1);
  every_kind(m, m.input(m.random_integers(DType::i64, {3, 11}, -20, 20)), 1);
  m.output(m.add(ir::Reduce{Kind::sum}, {m.input(m.random_integers(DType::i64, {50001}, 0, 1 << 30))}));
  m.output(m.add(ir::Reduce{Kind::max, 1, 1}, {m.input(m.random_integers(DType::boolean, {40, 2}, 0, 1))}));
}

void reduce_nothing(Maker& m) {
  const ValueId x = m.input({3, 0, 8});
  for (const Kind kind : {Kind::sum, Kind::product, Kind::min, Kind::max})
    m.output(m.add(ir::Reduce{kind, 1, 1}, {x}));
}

void every_scan(Maker& m, ValueId x, int axis) {
  for (const bool exclusive : {false, true}) {
    for (const bool reverse : {false, true}) {
      const ValueId y = m.add(ir::Scan{axis, exclusive, reverse}, {x});
      m.output(is_float(m.graph.dtype(y)) ? m.wide(y) : y);
    }
  }
}

Case scan(const std::string& name, const Shape& shape, int axis) {
  return {"scan_" + name, [=](Maker& m) { every_scan(m, m.input(shape, 0, 1), axis); }};
}

void scan_integers(Maker& m) {
  const ValueId x = m.input(m.random_integers(DType::i64, {5, 77}, -(1 << 30), 1 << 30));
  every_scan(m, x, 0);
  every_scan(m, x, 1);
}

// More than a thousand tiles of the GPU's kernel, which takes three levels of totals.
void scan_huge(Maker& m) {
  m.output(m.wide(m.add(ir::Scan{}, {m.input(m.random({12288 * 1026 + 5}, 0, 1))})));
}

Case softmax(const std::string& name, const Shape& shape, int axis) {
  return {"softmax_" + name, [=](Maker& m) {
            const ValueId x = m.input(shape, 92, 100);
            m.output(m.add(ir::Softmax{axis}, {x}));
            m.output(m.add(ir::Softmax{axis, true}, {x}));
          }};
}

void softmax_special_values(Maker& m) {
  const Array x = m.random({4, 37});
  x.values<float>()[3] = -std::numeric_limits<float>::infinity();
  x.values<float>()[80] = std::numeric_limits<float>::quiet_NaN();
  m.output(m.add(ir::Softmax{1}, {m.input(x)}));
  m.output(m.add(ir::Softmax{0}, {m.input(x.reshaped({37, 4}))}));
}

// How a detector turns a distribution over bins into a distance.
void softmax_expectation(Maker& m) {
  for (const int64_t bins : {16, 17, 72})
    m.output(m.conv(m.add(ir::Softmax{2}, {m.input({101, 4, bins}, -4, 4)}), 1, {}));
}

// The mean is far from zero, which a variance from raw moments would not survive.
Case norm(int64_t rows, int64_t channels) {
  return {text("norm_{}", channels), [=](Maker& m) {
            const ValueId wider = m.input({rows, channels + 8}, 7, 9);
            const ValueId x = m.add(ir::Slice{{0, 8}, {1, 1}, {rows, channels}}, {wider});
            for (const bool centred : {true, false}) {
              m.output(m.add(ir::Norm{1e-3F, centred},
                             {x, m.constant(m.random({channels})), m.constant(m.random({channels}))}));
            }
          }};
}

Case group_norm(const Shape& shape, int groups, ir::Activation activation = {}) {
  return {text("group_norm_{}_in_{}", shape[2], groups),
          [=](Maker& m) {
            const ValueId wider = m.input({shape[0], shape[1], shape[2] + 8}, 7, 9);
            const ValueId x = m.add(ir::Slice{{0, 0, 8}, {1, 1, 1}, shape}, {wider});
            for (const bool centred : {true, false}) {
              m.output(m.add(ir::GroupNorm{groups, 1e-3F, activation, centred},
                             {x, m.constant(m.random({shape[2]})), m.constant(m.random({shape[2]}))}));
            }
          },
          {shape[2] % 8 == 0 ? "group_norm_vectors" : "group_norm_elements"}};
}

void sums_of_squares(Maker& m) {
  for (const auto& [shape, axis] :
       {std::pair(Shape{2, 5003, 24}, 1), {Shape{3, 70, 64}, 2}, {Shape{2, 9, 5}, 1}}) {
    const ValueId squares = m.wide(m.add(ir::Map{{{ir::Fn::square}}}, {m.input(shape)}));
    m.output(m.add(ir::Reduce{ir::Reduce::Kind::mean, axis, axis}, {squares}));
  }
}

// Large enough that a GPU's thread takes several vectors, with operands that repeat along each axis.
void long_chain(Maker& m) {
  using ir::Fn;
  for (const Shape& shape : {Shape{3, 8204, 88}, Shape{4, 3001, 200}}) {
    const ir::Map chain{
        {{Fn::mul, 1}, {.fn = Fn::sub, .y = 2, .swapped = true}, {Fn::add, 3}, {Fn::div, 4}, {Fn::relu}}};
    m.output(m.add(chain, {m.input(shape), m.constant(m.random({shape[2]})), m.input({shape[0], 1, shape[2]}),
                           m.input(shape), m.input({shape[0], shape[1], 1}, 1, 2)}));
  }
}

const bool registered = add_cases({
    group_norm({2, 3001, 32}, 32, {ir::Fn::leaky_relu, 0.1F}),
    group_norm({3, 197, 320}, 32, {ir::Fn::silu, 1}),
    group_norm({2, 1500, 72}, 1),
    group_norm({2, 196, 328}, 1),
    group_norm({300, 49, 96}, 32, {ir::Fn::relu}),
    group_norm({1, 9001, 16}, 8),
    group_norm({11, 3137, 64}, 32, {ir::Fn::relu}),
    group_norm({5, 333, 3}, 3),
    group_norm({1, 50, 70}, 7),
    {"sums_of_squares", sums_of_squares, {"reduce_vectors+square"}},
    {.name = "long_chain", .build = long_chain, .gpu_only = true},
    reduce("pixels", {3, 7, 7, 200}, 1, 2),
    reduce("pixels_odd", {2, 13, 9, 37}, 1, 2),
    reduce("many_pixels", {1, 75, 71, 24}, 1, 2),
    reduce("short_rows", {301, 5}, 1, 1),
    reduce("rows", {37, 80}, 1, 1),
    reduce("long_rows", {3, 9001}, 1, 1),
    reduce("short_columns", {3, 2, 1000}, 1, 1),
    reduce("everything", {9, 8008}, 0, 1),
    reduce("narrow_columns", {5, 197, 3}, 1, 1),
    reduce("pairs", {3, 4099, 2}, 1, 1),
    {"reduce_negative", reduce_negative},
    {"reduce_nan", reduce_nan},
    {"reduce_integers", reduce_integers},
    {"reduce_nothing", reduce_nothing},
    scan("rows", {11, 75}, 1),
    scan("columns", {3, 19, 13}, 1),
    scan("long_rows", {3, 20004}, 1),
    scan("long_odd_rows", {2, 16999}, 1),
    {"scan_integers", scan_integers},
    {.name = "scan_huge", .build = scan_huge, .gpu_only = true},
    softmax("classes", {3, 1000}, 1),
    softmax("bins", {37, 4, 16}, 2),
    softmax("odd_rows", {5, 197}, 1),
    softmax("long_row", {1, 5003}, 1),
    softmax("columns", {2, 21, 45}, 1),
    softmax("narrow_columns", {3, 49, 3}, 1),
    softmax("pairs", {5, 197, 2}, 1),
    softmax("of_one", {7, 1}, 1),
    {"softmax_special_values", softmax_special_values},
    {"softmax_expectation", softmax_expectation, {"softmax_expectation"}, 2},
    norm(131, 96),
    norm(19, 768),
    norm(5, 2056),
    norm(23, 77),
    norm(2, 8200),
});

}  // namespace
}  // namespace darter::test
