// Shapes that reach the edges of the CPU's Winograd tiles, Strassen's halves, bands and fused blocks. Any
// back end may run them.
#include "case.h"

namespace darter::test {
namespace {

using ir::Fn;
using ir::Residual;
using ir::ValueId;

constexpr ir::Activation kSilu{Fn::silu, 1};
constexpr ir::Activation kRelu6{Fn::clip, 0, 6};

Case layer(const std::string& name, const Shape& x, int64_t filters, const ir::Conv& op) {
  return {name, [=](Maker& m) {
            const ValueId input = m.input(x);
            m.output(m.conv(input, filters, op, input));
          }};
}

// Expand, depthwise and project, with a shortcut where the shape allows one.
Case block(const std::string& name, const Shape& x, int wide, const ir::Window& window,
           const ir::Activation& activation, int group_size = 1) {
  const auto build = [=](Maker& m) {
    const ValueId input = m.input(x);
    const ValueId expanded = m.conv(input, wide, {.activation = activation});
    const ValueId filtered = m.conv(expanded, wide, {window, wide / group_size, activation});
    const bool keeps_shape = m.graph.shape(filtered) == m.graph.shape(expanded);
    m.output(m.conv(filtered, x[3], {.residual = keeps_shape ? Residual::before : Residual::none}, input));
  };
  return {.name = "block_" + name, .build = build, .roundings = 3};
}

ValueId means_of(Maker& m, ValueId x) { return m.add(ir::Reduce{ir::Reduce::Kind::mean, 1, 2}, {x}); }

// With many pixels for each filter the gate scales the weights, and otherwise the pixels.
Case excited(const std::string& name, const Shape& x, bool expands, int filters) {
  const auto build = [=](Maker& m) {
    const ValueId input = expands ? m.conv(m.input(x), 75, {.activation = kSilu}) : m.input(x);
    const int wide = static_cast<int>(m.graph.shape(input)[3]);
    const ValueId y = m.conv(input, wide, {same_window(3), wide, kSilu});
    const ValueId squeezed = m.conv(means_of(m, y), 6, {.activation = kSilu});
    const ValueId gate = m.conv(squeezed, wide, {.activation = {Fn::sigmoid}});
    m.output(m.conv(m.add(ir::Map{{{Fn::mul, 1}}}, {gate, y}), filters, {}));
  };
  return {.name = "block_excited_" + name, .build = build, .roundings = 6};
}

Case averaged(const std::string& name, bool reads_image_again) {
  const auto build = [=](Maker& m) {
    const ValueId y = m.conv(m.input({2, 31, 29, 37}), 37, {same_window(5, 2), 37, kRelu6});
    m.output(means_of(m, y));
    if (reads_image_again) m.output(m.conv(y, 5, {}));
  };
  return {.name = "block_averaged_" + name, .build = build, .roundings = 2};
}

void averaged_and_returned(Maker& m) {
  const ValueId y = m.conv(m.input({2, 31, 29, 37}), 37, {same_window(3), 37, kRelu6});
  m.output(means_of(m, y));
  m.output(y);
}

void depthwise_with_shortcut(Maker& m) {
  const ValueId x = m.input({2, 11, 17, 37});
  m.output(m.conv(m.conv(x, 37, {same_window(3), 37, kSilu, Residual::after}, x), 70, {}));
}

// The Map reads a slice of the channels, as it does a DenseNet's growing Concat.
Case preactivated(const std::string& name, const Shape& x, const ir::Activation& activation,
                  int filters = 70) {
  const auto build = [=](Maker& m) {
    const int64_t channels = x[3] - 8;
    const ValueId part =
        m.add(ir::Slice{{0, 0, 0, 0}, {1, 1, 1, 1}, {x[0], x[1], x[2], channels}}, {m.input(x)});
    const ir::Map map{{{Fn::mul, 1}, {Fn::add, 2}, {.fn = activation.fn, .a = activation.a}}};
    const ValueId factors = m.constant(m.random({channels})), offsets = m.constant(m.random({channels}));
    m.output(m.conv(m.add(map, {part, factors, offsets}), filters, {.activation = {Fn::relu}}));
  };
  return {.name = "preactivated_" + name, .build = build, .roundings = 2};
}

Case volume(const std::string& name, const Shape& x, const ir::Frames& frames, const ir::Window& window) {
  return {name, [=](Maker& m) { m.output(m.conv(m.add(frames, {m.input(x)}), 48, {window, 1, kSilu})); }};
}

void gated_halves(Maker& m) {
  const ValueId gated =
      m.add(ir::Map{{{Fn::mul, 1}}}, {m.input({2, 10, 13, 1568}), m.input({2, 1, 1, 1568})});
  m.output(m.conv(gated, 256, {}));
}

// Large enough for Strassen's method with the longest vectors, and with two stretches of depth.
void wide_halves(Maker& m) {
  const ValueId x = m.input({1, 131, 1152});
  m.output(m.conv(x, 1152, {.activation = kRelu6, .residual = Residual::before}, x));
}

// The MLP of a SegFormer or a PVT, whose depthwise layer sees the tokens as an image.
void block_of_tokens(Maker& m) {
  const ValueId x = m.input({2, 21 * 13, 16});
  const ValueId image = m.add(ir::Reshape{{2, 21, 13, 72}}, {m.conv(x, 72, {})});
  const ValueId filtered = m.conv(image, 72, {same_window(3), 72, {Fn::gelu}});
  m.output(m.conv(m.add(ir::Reshape{{2, 21 * 13, 72}}, {filtered}), 16, {.residual = Residual::before}, x));
}

void multiplied_and_projected(Maker& m) {
  const ValueId x = m.conv(m.input({2, 27, 30, 8}), 40, {});
  m.output(m.conv(m.conv(x, 80, {same_window(7, 2), 40, kRelu6}), 24, {}));
}

Case permuted(const std::string& name, const Shape& x, const std::vector<int>& order) {
  return {"permuted_" + name, [=](Maker& m) { m.output(m.add(ir::Transpose{order}, {m.input(x)})); }};
}

const bool registered = add_cases({
    layer("tiles_ragged", {2, 18, 23, 37}, 37, {same_window(3), 1, {Fn::relu}, Residual::before}),
    layer("tiles_small_image", {1, 7, 7, 96}, 96, {same_window(3), 1, kSilu, Residual::after}),
    layer("tiles_many_blocks", {1, 57, 50, 16}, 24, {same_window(3), 1, kSilu}),
    layer("tiles_grouped", {1, 16, 16, 64}, 96, {same_window(3), 2, kRelu6}),
    layer("tiles_uneven_padding", {1, 15, 14, 32}, 80, {{{3, 3}, {1, 1}, {1, 1}, {0, 4}, {2, 1}}}),
    layer("tiles_of_two_lines", {1, 2, 81, 64}, 64, {same_window(3), 1, kSilu, Residual::after}),
    layer("tiles_many_panels", {1, 17, 18, 24}, 150, {same_window(3), 1, {Fn::relu}}),
    layer("tiles_strided", {2, 47, 54, 61}, 70, {same_window(3, 2), 1, kSilu}),
    layer("tiles_strided_small", {1, 27, 19, 128}, 136, {same_window(3, 2), 1, {Fn::relu}}),
    layer("tiles_strided_long", {1, 46, 41, 26}, 48, {same_window(7, 2), 2}),
    layer("tiles_even_window", {1, 44, 50, 32}, 40, {{{4, 4}, {2, 2}, {1, 1}, {1, 1}, {1, 1}}}),
    layer("tiles_5x5", {1, 27, 30, 21}, 21, {same_window(5), 1, kRelu6, Residual::before}),
    layer("tiles_1x7", {2, 9, 17, 44}, 40, {{{1, 7}, {1, 1}, {1, 1}, {0, 3}, {0, 3}}, 1, kSilu}),
    layer("tiles_3x1", {1, 15, 21, 64}, 64,
          {{{3, 1}, {1, 1}, {1, 1}, {1, 0}, {1, 0}}, 1, {}, Residual::before}),
    layer("tiles_dilated", {2, 23, 29, 37}, 37, {same_window(3, 1, 2), 1, kSilu, Residual::after}),
    layer("tiles_widely_dilated", {1, 41, 50, 48}, 48,
          {same_window(3, 1, 11), 1, {Fn::relu}, Residual::before}),
    layer("tiles_strided_and_dilated", {1, 45, 38, 48}, 64, {{{3, 3}, {2, 1}, {1, 3}, {0, 3}, {1, 2}}}),
    volume("tiles_of_frames", {2, 5, 14, 17, 21}, {{3, 1, 1, 1}, 5}, same_window(3)),
    volume("tiles_of_strided_frames", {2, 7, 31, 32, 35}, {{3, 2, 2, 1}, 4}, same_window(3, 2)),
    layer("halves_odd_rows", {2, 131, 416}, 416, {.activation = {Fn::gelu}, .residual = Residual::after}),
    layer("halves_many_blocks", {3, 110, 416}, 416, {.activation = kRelu6, .residual = Residual::before}),
    layer("halves_deep", {1, 135, 1552}, 256, {.activation = kSilu}),
    {.name = "halves_gated", .build = gated_halves, .roundings = 2},
    {.name = "halves_wide", .build = wide_halves, .cpu_only = true},
    layer("band_wider_than_a_block", {1, 3, 2500, 5}, 7, {same_window(5, 2)}),
    layer("band_with_gaps", {1, 20, 21, 10}, 20, {same_window(3, 1, 40)}),
    layer("band_deeper_than_the_cache", {1, 4, 4, 2100}, 17, {same_window(3, 2), 1, kSilu}),
    layer("rows_deeper_than_the_cache", {7, 9001}, 19, {.activation = {Fn::relu}}),
    layer("dilated_past_the_image", {2, 5, 70, 9}, 70, {same_window(3, 1, 7)}),
    layer("dilated_near_the_edges", {1, 13, 70, 9}, 21, {same_window(5, 2, 4)}),
    layer("groups_of_2", {1, 9, 16, 22}, 22, {same_window(3), 11, {Fn::relu}, Residual::before}),
    layer("groups_of_8_strided", {1, 9, 16, 40}, 40, {same_window(3, 2), 5}),
    layer("groups_of_8", {1, 9, 23, 24}, 24, {same_window(3), 3, kSilu, Residual::after}),
    layer("multiplier_2", {2, 19, 17, 37}, 74, {same_window(7, 2), 37, kSilu}),
    layer("multiplier_3", {1, 30, 9, 51}, 153, {same_window(3), 51}),
    layer("multiplier_7", {1, 9, 16, 5}, 35, {same_window(5, 1, 2), 5, kRelu6}),
    layer("multiplier_3_in_groups_of_2", {1, 9, 16, 30}, 90, {same_window(3), 15}),
    layer("multiplier_2_in_groups_of_4", {2, 9, 16, 44}, 88, {same_window(3, 2), 11}),
    preactivated("relu", {2, 37, 41, 45}, {Fn::relu}),
    preactivated("silu", {1, 7, 7, 1000}, kSilu),
    preactivated("halves", {1, 11, 13, 1608}, {Fn::relu}, 256),
    permuted("shuffle", {3, 200, 2, 29}, {0, 1, 3, 2}),
    permuted("patches", {2, 3, 5, 4, 600, 4}, {0, 2, 4, 1, 3, 5}),
    {.name = "block_of_tokens", .build = block_of_tokens, .roundings = 3},
    {.name = "block_multiplied", .build = multiplied_and_projected, .roundings = 3},
    block("3x3", {2, 29, 19, 12}, 72, same_window(3), kRelu6),
    block("3x3_strided", {1, 41, 57, 7}, 40, same_window(3, 2), kSilu),
    block("5x5", {1, 39, 9, 16}, 136, same_window(5), kSilu),
    block("5x5_strided", {1, 14, 14, 24}, 200, same_window(5, 2), kRelu6),
    block("dilated", {1, 33, 26, 8}, 24, same_window(3, 1, 4), kRelu6),
    block("skipping_lines", {1, 40, 200, 4}, 16, same_window(3, 5), kRelu6),
    block("padded_past_its_reach", {1, 6, 50, 8}, 20, {{3, 2}, {1, 1}, {1, 1}, {5, 3}, {7, 0}}, kSilu),
    block("grouped", {1, 20, 15, 16}, 80, same_window(3), {Fn::relu}, 4),
    block("groups_of_8", {1, 20, 23, 16}, 72, same_window(3), {Fn::relu}, 8),
    excited("few_pixels", {3, 13, 10, 9}, true, 21),
    excited("many_pixels", {2, 61, 59, 9}, true, 70),
    excited("unexpanded", {1, 45, 43, 19}, false, 7),
    averaged("alone", false),
    averaged("and_read_again", true),
    {.name = "block_averaged_and_returned", .build = averaged_and_returned, .roundings = 2},
    {.name = "block_depthwise_with_shortcut", .build = depthwise_with_shortcut, .roundings = 2},
});

}  // namespace
}  // namespace darter::test
