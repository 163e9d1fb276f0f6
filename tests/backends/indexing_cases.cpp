// The primitives that choose elements: Gather, Scatter, TopK and Nms.
#include <limits>

#include "base/format.h"
#include "case.h"

namespace darter::test {
namespace {

using ir::ValueId;

Case gather(int64_t width) {
  return {text("gather_{}", width), [=](Maker& m) {
            // Some indices are negative and some out of range.
            const ValueId indices = m.input(m.random_integers(DType::i64, {3, 29}, -13, 13));
            const ValueId narrow_indices = m.constant(m.random_integers(DType::i32, {3, 5}, 0, 10));
            const ValueId data = m.input({3, 11, width});
            m.output(m.add(ir::Gather{}, {data, indices}));
            m.output(m.add(ir::Gather{},
                           {m.add(ir::Transpose{{0, 2, 1}}, {m.input({3, width, 11})}), narrow_indices}));
            m.output(m.add(ir::Gather{}, {m.constant(m.random({3, 11, width})), indices}));
            for (const DType dtype : {DType::i64, DType::u8}) {
              m.output(m.add(ir::Gather{},
                             {m.input(m.random_integers(dtype, {3, 11, width}, 0, 1 << 30)), indices}));
            }
          }};
}

Case scatter(const std::string& name, int64_t rows, int64_t updates, int64_t width) {
  return {"scatter_" + name, [=](Maker& m) {
            using Merge = ir::Scatter::Merge;
            const ValueId indices = m.input(m.random_integers(DType::i64, {updates}, -rows - 1, rows));
            const std::vector floats{m.input({rows, width}), indices, m.input({updates, width}, 0.9F, 1.1F)};
            for (const Merge merge : {Merge::replace, Merge::add, Merge::mul, Merge::min, Merge::max}) {
              m.output(m.add(ir::Scatter{merge}, floats));
            }
            const std::vector integers{m.input(m.random_integers(DType::i32, {rows, width}, -9, 9)), indices,
                                       m.input(m.random_integers(DType::i32, {updates, width}, -999, 999))};
            for (const Merge merge : {Merge::replace, Merge::add})
              m.output(m.add(ir::Scatter{merge}, integers));
          }};
}

void both_ends(Maker& m, ValueId x, int64_t k) {
  for (const bool largest : {true, false}) {
    for (const ValueId result : m.add_all(ir::TopK{k, largest}, {x})) m.output(result);
  }
}

// In 16 bits the long rows are full of ties.
Case top_k(int64_t rows, int64_t extent, int64_t k) {
  return {text("top_{}_of_{}", k, extent), [=](Maker& m) { both_ends(m, m.input({rows, extent}), k); }};
}

void top_k_special_values(Maker& m) {
  using Limits = std::numeric_limits<float>;
  const std::vector<float> values{
      0, -0.0F, Limits::quiet_NaN(), 1, -Limits::infinity(), -Limits::quiet_NaN(), Limits::infinity(), 0};
  both_ends(m, m.input(Array::of({8}, values)), 8);
  both_ends(m, m.input(Array::full(DType::f32, {2, 3000}, 0.5)), 40);
}

void top_k_integers(Maker& m) {
  both_ends(m, m.input(m.random_integers(DType::i64, {2, 1500}, -(1 << 30), 1 << 30)), 7);
  both_ends(m, m.input(m.random_integers(DType::u8, {3, 700}, 0, 255)), 33);
}

Case nms(const std::string& name, const Shape& scores, const ir::Nms& op, int classes = 0) {
  return {
      "nms_" + name, [=](Maker& m) {
        // Corners come in either order.
        std::vector operands{m.input(m.random({scores[0], scores[2], 4}, 0, 64)),
                             m.input(m.random(scores, 0, 1))};
        if (classes > 0)
          operands.push_back(m.input(m.random_integers(DType::i32, {scores[0], scores[2]}, 0, classes - 1)));
        m.output(m.add(op, operands));
      }};
}

const bool registered = add_cases({
    gather(1),
    gather(7),
    gather(24),
    scatter("sparse", 50, 17, 7),
    scatter("repeated", 9, 60, 1),
    scatter("crowded", 2, 400, 3),
    top_k(3, 1000, 5),
    top_k(70, 9, 1),
    top_k(2, 77, 77),
    top_k(2, 8400, 300),
    top_k(1, 25200, 2500),
    {"top_special_values", top_k_special_values},
    {"top_integers", top_k_integers},
    nms("few", {2, 3, 11}, {20, 0.3F, 0.2F}),
    nms("none", {1, 1, 100}, {5, 0.5F, 2}),
    nms("to_the_limit", {2, 1, 700}, {37, 0.5F, 0}),
    nms("by_class", {2, 1, 8400}, {300, 0.45F, 0.97F}, 5),
    nms("crowded", {1, 2, 5000}, {2000, 0.3F, 0.1F}),
    nms("many_kept", {1, 1, 3500}, {3000, 0.7F, 0}),
});

}  // namespace
}  // namespace darter::test
