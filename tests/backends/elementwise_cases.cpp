// Map: copies, casts and chains.
#include <limits>

#include "base/format.h"
#include "case.h"

namespace darter::test {
namespace {

using ir::Fn;
using ir::Link;
using ir::ValueId;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

Case transpose(const std::string& name, const Shape& shape, const std::vector<int>& perm) {
  return {"copy_" + name, [=](Maker& m) {
            for (const ValueId x : {m.input(shape), m.input(m.random(shape))}) {
              m.output(m.add(ir::Map{}, {m.add(ir::Transpose{perm}, {x})}));
            }
          }};
}

void slices(Maker& m) {
  const ValueId x = m.input({3, 9, 11, 32});
  m.output(m.add(ir::Map{}, {m.add(ir::Slice{{0, 1, 0, 8}, {1, 2, 2, 1}, {3, 4, 6, 16}}, {x})}));
  m.output(m.add(ir::Map{}, {m.add(ir::Slice{{2, 0, 10, 3}, {-1, 1, -3, 1}, {3, 9, 4, 8}}, {x})}));
  m.output(m.add(ir::Map{}, {m.add(ir::Slice{{0, 0, 0, 31}, {1, 1, 1, -1}, {3, 9, 11, 32}}, {x})}));
  m.output(m.add(ir::Map{}, {m.add(ir::Broadcast{{5, 7, 8}}, {m.input({7, 1})})}));
  m.output(m.add(ir::Concat{3}, {x, m.input({3, 9, 11, 5}), x}));
}

// As YOLOX starts: every other pixel of a planar picture, four ways.
void quarters(Maker& m) {
  const ValueId x = m.add(ir::Transpose{{0, 2, 3, 1}}, {m.input({2, 3, 74, 90})});
  std::vector<ValueId> parts;
  for (const int corner : {0, 2, 1, 3})
    parts.push_back(m.add(ir::Slice{{0, corner / 2, corner % 2, 0}, {1, 2, 2, 1}, {2, 37, 45, 3}}, {x}));
  m.output(m.add(ir::Concat{3}, parts));
}

void shuffled_channels(Maker& m) {
  const ValueId both =
      m.add(ir::Concat{3}, {m.input({3, 9, 11, 58}), m.conv(m.input({3, 9, 11, 8}), 58, {})});
  const ValueId swapped = m.add(ir::Transpose{{0, 2, 1}}, {m.add(ir::Reshape{{297, 2, 58}}, {both})});
  const ValueId shuffled = m.add(ir::Reshape{{297, 116}}, {swapped});
  for (const int64_t first : {0, 57, 58})
    m.output(m.add(ir::Map{}, {m.add(ir::Slice{{0, first}, {1, 1}, {297, 58}}, {shuffled})}));
}

void casts(Maker& m) {
  const std::vector<float> floats{0, -0.5F, 1.75F, -129.5F, 300, 3e9F, -1e30F, kNan, kInfinity};
  const std::vector<int64_t> integers{0, -1, 255, 256, -129, (int64_t{1} << 53) + 1, INT64_MIN};
  const ValueId sources[] = {m.input(Array::of({9}, floats)), m.input(Array::of({7}, integers)),
                             m.input(m.random_integers(DType::u8, {33}, 0, 255)),
                             m.input(m.random_integers(DType::i8, {33}, -128, 127)),
                             m.input(m.random_integers(DType::boolean, {33}, 0, 1))};
  for (const ValueId x : sources) {
    for (const DType to : {DType::f32, DType::i8, DType::u8, DType::i32, DType::i64, DType::boolean}) {
      const ValueId y = m.add(ir::Map{{}, to, !is_float(to) && !is_float(m.graph.dtype(x))}, {x});
      m.output(to == DType::f32 ? m.wide(y) : y);
    }
  }
}

// Each function by itself, on a length that vectors divide and on one that they do not.
Case functions(const std::string& name, Fn first, Fn last, float low, float high) {
  return {
      "map_" + name, [=](Maker& m) {
        for (const int64_t length : {72, 77}) {
          const Array values = m.random({length}, low, high);
          values.values<float>()[5] = kNan;
          const ValueId x = m.input(values);
          const ValueId y = m.input({length}, 0.5F, 2);
          for (int fn = static_cast<int>(first); fn <= static_cast<int>(last); ++fn) {
            m.output(m.add(ir::Map{{{.fn = static_cast<Fn>(fn), .y = 1, .a = 0.25F, .b = 0.5F}}}, {x, y}));
          }
        }
      }};
}

void integer_functions(Maker& m) {
  const ValueId x = m.input(m.random_integers(DType::i64, {9, 31}, -9, 9));
  const ValueId y = m.input(m.random_integers(DType::i32, {31}, -3, 3));
  std::vector<Fn> all{Fn::relu, Fn::clip, Fn::neg, Fn::abs, Fn::sign, Fn::square, Fn::logical_not};
  for (int fn = static_cast<int>(Fn::add); fn <= static_cast<int>(Fn::select); ++fn)
    all.push_back(static_cast<Fn>(fn));
  for (const Fn fn : all)
    m.output(m.add(ir::Map{{{.fn = fn, .y = 1, .a = -2, .b = 5}}, DType::i64, true}, {x, y}));
  const ValueId large =
      m.input(m.random_integers(DType::i64, {31}, int64_t{1} << 60, (int64_t{1} << 60) + 99));
  m.output(m.add(ir::Map{{{Fn::sub, 1, 0, true}}, DType::i64, true}, {x, large}));
}

Case chain(int64_t channels) {
  return {text("map_chain_{}", channels), [=](Maker& m) {
            const std::vector<Link> links{{Fn::mul, 1}, {Fn::sub, 2, 0, true}, {.fn = Fn::silu, .a = 1},
                                          {Fn::add, 3}, {Fn::div, 4},          {Fn::max, 5},
                                          {Fn::add, 0}};
            m.output(m.add(ir::Map{links},
                           {m.input({3, 5, 7, channels}), m.input({3, 1, 1, channels}),
                            m.constant(m.random({channels})), m.input({5, 7, 1}),
                            m.constant(Array::full(DType::f32, {}, 3)), m.input(m.random({7, channels}))}));
          }};
}

void selection(Maker& m) {
  const ValueId x = m.input({6, 40});
  const ValueId y = m.input({40});
  const ValueId mask = m.add(ir::Map{{{Fn::less, 1}}, DType::boolean}, {x, y});
  m.output(mask);
  m.output(m.add(ir::Map{{{Fn::select, 1, 2}}}, {mask, x, y}));
  m.output(m.add(ir::Map{{{Fn::less_equal, 1, 0, true}, {Fn::select, 1, 0}}}, {x, y}));
}

// As the masks of a segmenter's queries.
void masks(Maker& m) {
  const auto mask = [&](const Shape& shape) {
    return m.input(m.random_integers(DType::boolean, shape, 0, 1));
  };
  const ValueId x = mask({3, 50, 77}), rows = mask({3, 50, 1});
  const ValueId turned = m.add(ir::Transpose{{0, 2, 1}}, {mask({3, 77, 50})});
  const ir::Map logic{{{Fn::logical_not}, {Fn::logical_and, 1}, {Fn::logical_xor, 2}}, DType::boolean, true};
  m.output(m.add(ir::Concat{2}, {m.add(logic, {x, rows, turned}), rows}));
  m.output(m.add(ir::Map{{{Fn::select, 1, 2}}}, {turned, m.input({3, 50, 77}), m.input({77})}));
}

// As the sampling points of deformable attention.
void tiny_last_axes(Maker& m) {
  m.output(
      m.add(ir::Map{{{Fn::mul, 1}, {Fn::add, 2}}},
            {m.input({2, 301, 8, 3, 4, 2}), m.constant(m.random({3, 1, 2})), m.input({2, 301, 1, 3, 1, 2})}));
}

void strided_operands(Maker& m) {
  const ValueId x = m.add(ir::Transpose{{0, 2, 1}}, {m.input({2, 24, 40})});
  const ValueId backwards = m.add(ir::Slice{{39, 0}, {-1, 1}, {40, 24}}, {m.constant(m.random({40, 24}))});
  const ValueId sum = m.add(ir::Map{{{Fn::add, 1}}}, {x, backwards});
  m.output(m.add(ir::Concat{2}, {sum, m.add(ir::Map{{{Fn::relu}}}, {m.input({2, 40, 8})})}));
}

void transposed_bytes(Maker& m) {
  const ValueId x =
      m.add(ir::Transpose{{0, 2, 1}}, {m.input(m.random_integers(DType::u8, {2, 301, 21}, 0, 255))});
  m.output(m.add(ir::Map{{{.fn = Fn::dequantise, .a = 0.5F, .b = 99}}}, {x}));
}

void transposed_result(Maker& m) {
  const ValueId y = m.add(ir::Map{{{Fn::sigmoid}, {Fn::mul, 1}}}, {m.input({2, 301, 20}), m.input({301, 1})});
  m.output(m.add(ir::Concat{1}, {m.input({2, 4, 301}), m.add(ir::Transpose{{0, 2, 1}}, {y})}));
}

const bool registered = add_cases({
    transpose("to_nhwc_of_3", {2, 3, 37, 41}, {0, 2, 3, 1}),
    transpose("to_nchw_of_3", {2, 37, 41, 3}, {0, 3, 1, 2}),
    transpose("to_nchw_of_85", {3, 13, 11, 85}, {0, 3, 1, 2}),
    transpose("small_planes", {7, 5, 3, 2}, {0, 1, 3, 2}),
    transpose("patches", {2, 3, 5, 4, 7, 4}, {0, 2, 4, 1, 3, 5}),
    transpose("heads", {2, 13, 3, 16}, {0, 2, 1, 3}),
    transpose("six_axes", {2, 3, 4, 5, 3, 2}, {5, 3, 1, 4, 2, 0}),
    {"copy_slices", slices},
    {"copy_quarters", quarters},
    {"copy_shuffled_channels", shuffled_channels},
    {"copy_casts", casts},
    functions("activations", Fn::identity, Fn::gelu_tanh, -6, 6),
    functions("of_one_value", Fn::neg, Fn::logical_not, -1.5F, 1.5F),
    functions("of_two_values", Fn::add, Fn::logical_xor, -4, 4),
    {"map_integers", integer_functions},
    chain(24),
    chain(13),
    {"map_transposed_result", transposed_result, {"map_tiles"}},
    {"map_transposed_bytes", transposed_bytes},
    {"map_masks", masks},
    {"map_tiny_last_axes", tiny_last_axes},
    {"map_select", selection},
    {"map_strided_operands", strided_operands},
});

}  // namespace
}  // namespace darter::test
