// The primitives that make a pixel from a few others: Pool, Resize and GridSample.
#include <limits>

#include "base/format.h"
#include "case.h"

namespace darter::test {
namespace {

using ir::ValueId;
using Kind = ir::Pool::Kind;

Case pool(const std::string& name, const Shape& shape, const ir::Window& window) {
  return {"pool_" + name, [=](Maker& m) {
            const ValueId x = m.input(shape);
            for (const Kind kind : {Kind::max, Kind::mean, Kind::sum})
              m.output(m.add(ir::Pool{kind, window}, {x}));
          }};
}

Case strips(Case plain) {
  plain.cuda_variants = {"pool_strips"};
  return plain;
}

void pool_nan(Maker& m) {
  const Array x = m.random({1, 6, 6, 8});
  x.values<float>()[115] = std::numeric_limits<float>::quiet_NaN();
  m.output(m.add(ir::Pool{Kind::max, same_window(3, 2)}, {m.input(x)}));
}

// As in YOLO's spatial pyramid, each pool reads one slice of a Concat and writes the next.
Case pool_pyramid(int64_t side, int64_t channels) {
  return {text("pool_pyramid_{}", channels), [=](Maker& m) {
            std::vector<ValueId> levels{
                m.add(ir::Map{{{ir::Fn::neg}}}, {m.input({2, side, side + 1, channels})})};
            for (int i = 0; i < 3; ++i)
              levels.push_back(m.add(ir::Pool{Kind::max, same_window(5)}, {levels.back()}));
            m.output(m.add(ir::Concat{3}, levels));
          }};
}

Case resize(const std::string& name, const Shape& shape, int64_t row_taps, int64_t column_taps) {
  return {"resize_" + name, [=](Maker& m) {
            std::vector<ValueId> operands{m.input(shape)};
            for (const int axis : {1, 2}) {
              const Shape table{2 * shape[axis] + 1, axis == 1 ? row_taps : column_taps};
              operands.push_back(m.constant(m.random_integers(DType::i32, table, 0, shape[axis] - 1)));
              operands.push_back(m.constant(m.random(table)));
            }
            const ValueId y = m.add(ir::Resize{}, operands);
            m.output(m.add(ir::Concat{3}, {m.input(m.graph.shape(y)), y}));
            m.output(m.add(ir::Resize{}, operands));
            // From padded rows into planes.
            operands[0] = m.add(ir::Map{{{ir::Fn::neg}}}, {operands[0]});
            m.output(m.wide(m.add(ir::Transpose{{0, 3, 1, 2}}, {m.wide(m.add(ir::Resize{}, operands))})));
          }};
}

Case grid_sample(int64_t channels) {
  return {text("grid_sample_{}", channels), [=](Maker& m) {
            using Mode = ir::GridSample::Mode;
            using Padding = ir::GridSample::Padding;
            const ValueId x = m.input({2, 7, 10, channels});
            const ValueId grid = m.input(m.random({2, 9, 5, 2}, -2.5F, 2.5F));
            for (const Mode mode : {Mode::nearest, Mode::linear, Mode::cubic}) {
              for (const Padding padding : {Padding::zeros, Padding::border, Padding::reflection}) {
                for (const bool corners : {false, true})
                  m.output(m.add(ir::GridSample{mode, padding, corners}, {x, grid}));
              }
            }
          }};
}

const bool registered = add_cases({
    pool("3x3_stride_2", {2, 15, 17, 24}, same_window(3, 2)),
    pool("odd_channels", {3, 9, 8, 13}, same_window(3)),
    pool("wide", {1, 17, 11, 72}, same_window(13)),
    pool("wide_lopsided", {2, 14, 23, 5}, {{5, 9}, {1, 2}, {2, 1}, {4, 0}, {1, 3}}),
    pool("2x2", {1, 12, 10, 64}, {{2, 2}, {2, 2}}),
    pool("whole_image", {2, 7, 7, 40}, {{7, 7}}),
    pool("lopsided", {2, 11, 13, 8}, {{2, 4}, {3, 1}, {2, 3}, {1, 0}, {0, 2}}),
    strips(pool("strips_of_vectors", {2, 15, 9, 24}, same_window(3))),
    strips(pool("strips_of_elements", {2, 21, 11, 5}, same_window(7, 2))),
    {"pool_nan", pool_nan},
    pool_pyramid(9, 16),
    pool_pyramid(4, 5),
    resize("one_tap", {2, 5, 7, 16}, 1, 1),
    resize("two_taps", {2, 6, 5, 21}, 2, 2),
    resize("one_channel", {3, 40, 50, 1}, 3, 2),
    resize("many_taps", {1, 9, 8, 8}, 4, 5),
    grid_sample(3),
    grid_sample(16),
});

}  // namespace
}  // namespace darter::test
