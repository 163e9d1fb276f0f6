// Depthwise convolutions, and the blocks of mobile networks around them.
#include "base/format.h"
#include "case.h"

namespace darter::test {
namespace {

using ir::Fn;
using ir::Residual;
using ir::ValueId;

ValueId depthwise(Maker& m, ValueId x, const ir::Window& window, const ir::Activation& activation,
                  Residual residual = Residual::none) {
  const int64_t channels = m.graph.shape(x).back();
  return m.conv(x, channels, {window, static_cast<int>(channels), activation, residual}, x);
}

Case tiles(int size, int stride, int64_t channels) {
  const auto build = [=](Maker& m) {
    const ValueId x = m.input({2, 23, 33, channels});
    m.output(depthwise(m, x, same_window(size, stride), {Fn::silu, 1}));
    // As TensorFlow pads.
    m.output(depthwise(m, x, {{size, size}, {stride, stride}, {1, 1}, {0, 1}, {size - 1, 0}}, {}));
    if (stride > 1) return;
    for (const Residual residual : {Residual::before, Residual::after})
      m.output(depthwise(m, x, same_window(size), {Fn::relu}, residual));
  };
  return {text("depthwise_tiles_{}_by_{}", size, stride),
          build,
          {"depthwise_2x1", "depthwise_7x2", "depthwise_10x3"}};
}

Case strips(const std::string& name, const ir::Window& window, int64_t channels = 38) {
  const auto build = [=](Maker& m) {
    const ValueId x = m.input({2, 23, 33, channels});
    m.output(depthwise(m, x, window, {Fn::gelu}));
    if (window.output_extent(0, 23) != 23 || window.output_extent(1, 33) != 33) return;
    for (const Residual residual : {Residual::before, Residual::after})
      m.output(depthwise(m, x, window, {Fn::relu}, residual));
  };
  return {"depthwise_" + name, build, {"depthwise_strips"}};
}

// A CPU takes a line in runs of seven pixels, the last of which overlaps the one before it. With this many
// channels, it applies the activation after every run.
Case widths(int size, int stride, int64_t group) {
  const auto build = [=](Maker& m) {
    constexpr int64_t kChannels = 152;
    for (const int64_t outputs : {1, 6, 7, 8, 13, 14, 15, 22}) {
      const ValueId x = m.input({1, 3, outputs * stride - outputs % stride, kChannels});
      const ir::Conv op{same_window(size, stride), static_cast<int>(kChannels / group), {Fn::silu, 1}};
      m.output(m.conv(x, kChannels, op));
    }
  };
  return {text("sliding_widths_{}_by_{}_in_groups_of_{}", size, stride, group), build};
}

struct Block {
  Shape x;
  int64_t expanded;  // Zero for no expansion.
  int size, stride;
  int64_t hidden;  // Zero for no squeeze-excite.
};

Case block(const std::string& name, const Block& b, std::vector<std::string> variants) {
  const auto build = [=](Maker& m) {
    const ir::Activation activation =
        b.hidden > 0 ? ir::Activation{Fn::silu, 1} : ir::Activation{Fn::clip, 0, 6};
    const ValueId x = m.input(b.x);
    ValueId y = b.expanded > 0 ? m.conv(x, b.expanded, {.activation = activation}) : x;
    y = depthwise(m, y, same_window(b.size, b.stride), activation);
    if (b.hidden > 0) {
      const ValueId mean = m.add(ir::Reduce{ir::Reduce::Kind::mean, 1, 2}, {y});
      const ValueId hidden = m.conv(mean, b.hidden, {.activation = activation});
      const ValueId gates = m.conv(hidden, m.graph.shape(y).back(), {.activation = {Fn::sigmoid}});
      y = m.add(ir::Map{{{Fn::mul, 1}}}, {gates, y});
    }
    m.output(m.conv(y, b.x.back(), {.residual = b.stride == 1 ? Residual::before : Residual::none}, x));
  };
  return {"mobile_" + name, build, std::move(variants), b.hidden > 0 ? 5 : 3};
}

const bool registered = add_cases({
    strips("odd_channels", same_window(3), 35),
    strips("colours", same_window(11), 3),
    strips("9_by_1", same_window(9)),
    strips("19_by_2", same_window(19, 2)),
    strips("dilated", same_window(5, 1, 2)),
    strips("tall", {{11, 1}, {1, 1}, {1, 1}, {5, 0}, {5, 0}}),
    strips("lopsided", {{2, 4}, {3, 5}, {2, 3}, {1, 0}, {0, 2}}),
    tiles(3, 1, 40),
    tiles(3, 2, 58),
    tiles(5, 1, 8),
    tiles(5, 2, 72),
    tiles(7, 1, 36),
    widths(3, 1, 1),
    widths(3, 2, 1),
    widths(5, 2, 1),
    widths(7, 1, 1),
    widths(3, 1, 8),
    widths(3, 2, 4),
    widths(3, 2, 8),
    widths(5, 1, 2),
    block("inverted_bottleneck", {{2, 17, 19, 24}, 144, 3, 1}, {"depthwise_4x1x2", "depthwise_14x2x5"}),
    block("halving", {{2, 30, 29, 16}, 100, 3, 2}, {"depthwise_7x2x3"}),
    block("wide", {{3, 7, 7, 160}, 328, 5, 1}, {"depthwise_7x1x4"}),
    block("excited", {{3, 15, 13, 40}, 136, 5, 1, 10},
          {"gated_mma", "gated_hopper_ping_pong_128x64_x1", "gated_hopper_ping_pong_64x128_x2",
           "gated_hopper_split_64x32_x1", "gated_hopper_split_64x64_x2", "depthwise_4x1x3"}),
    block("excited_halving", {{2, 21, 18, 24}, 296, 5, 2, 150}, {"gated_mma", "gated_hopper"}),
    block("excited_alone", {{2, 37, 35, 32}, 0, 3, 1, 8}, {"gated_mma", "gated_hopper"}),
    block("excited_few_pixels", {{2, 4, 5, 24}, 200, 3, 1, 6}, {"gated_mma", "gated_hopper_split"}),
});

}  // namespace
}  // namespace darter::test
