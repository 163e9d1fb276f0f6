// Every variant and fusion of the Hopper convolutions, at sizes that fill no tile.
#include "case.h"

namespace darter::test {
namespace {

using ir::Fn;
using ir::Residual;
using ir::ValueId;

std::vector<std::string> persistent_variants() {
  std::vector<std::string> names;
  for (const std::string tile : {"ping_pong_128x64", "ping_pong_64x128", "ping_pong_128x128",
                                 "cooperative_128x192", "cooperative_128x256"}) {
    names.insert(names.end(), {"hopper_" + tile + "_x1", "hopper_" + tile + "_x2"});
  }
  return names;
}

std::vector<std::string> all_variants() {
  std::vector<std::string> names = persistent_variants();
  for (const std::string tile : {"64x32", "64x64", "64x128"}) {
    for (const char* cluster : {"_x1", "_x2", "_x4", "_x8"})
      names.push_back("hopper_split_" + tile + cluster);
  }
  names.emplace_back("hopper_split_64x128_x1_deep");
  return names;
}

void ragged_3x3(Maker& m) {
  const ValueId x = m.input({3, 13, 11, 72});
  m.output(m.conv(x, 264, {same_window(3), 1, {Fn::relu}, Residual::before}, m.input({3, 13, 11, 264})));
}

void ragged_linear(Maker& m) {
  m.output(m.conv(m.input({333, 523}), 77, {.activation = {Fn::gelu}, .residual = Residual::after},
                  m.input({333, 77})));
}

void wide_output(Maker& m) {
  m.output(m.wide(m.conv(m.input({2, 15, 14, 64}), 85, {same_window(3, 2)})));
  const ValueId x = m.input({70, 520});
  m.output(
      m.wide(m.conv(x, 38, {.activation = {Fn::sigmoid}, .residual = Residual::before}, m.input({70, 38}))));
}

void shortcut(Maker& m) {
  const ValueId main = m.conv(m.input({2, 9, 7, 40}), 136, {same_window(3)});
  m.output(
      m.conv(m.input({2, 17, 13, 136}), 136, {{.stride = {2, 2}}, 1, {Fn::relu}, Residual::before}, main));
}

// Every block takes several tiles, in both directions, and keeps its weights in the first step.
void many_tiles(Maker& m) {
  const ValueId x = m.input({4, 110, 101, 24});
  const ValueId y = m.conv(x, 264, {.activation = {Fn::silu, 1}});
  m.output(m.conv(y, 24, {.residual = Residual::after}, x));
}

void many_windows(Maker& m) { m.output(m.conv(m.input({7, 123, 127, 16}), 8, {same_window(3)})); }

// The last tiles end in their first half and in their second, and each block takes several.
void halved_pieces(Maker& m) {
  for (const int64_t filters : {328, 440})
    m.output(m.conv(m.input({9001, 72}), filters, {.activation = {Fn::relu}}));
}

void thin_head(Maker& m) { m.output(m.wide(m.conv(m.input({2, 181, 183, 16}), 3, {}))); }

void column_bands(Maker& m) { m.output(m.conv(m.input({700, 16}), 4608, {})); }

void grouped(Maker& m) { m.output(m.conv(m.input({2, 12, 13, 216}), 216, {same_window(3), 18, {Fn::relu}})); }

Case stem_pool(const std::string& name, const Shape& nchw, int64_t filters, int size, int pool_pad,
               bool large) {
  const auto build = [=](Maker& m) {
    const ValueId x = m.add(ir::Transpose{{0, 2, 3, 1}}, {m.input(m.random(nchw))});
    const ValueId y = m.conv(x, filters, {same_window(size, 2), 1, {large ? Fn::relu : Fn::identity}});
    m.output(
        m.add(ir::Pool{ir::Pool::Kind::max, {{3, 3}, {2, 2}, {1, 1}, {pool_pad, pool_pad}, {1, 1}}}, {y}));
  };
  return {name, build, {"hopper_stem_pool"}, 1, large};
}

// A bottleneck, and the reduction of the next one.
Case bottleneck(const std::string& variant, int64_t width, int64_t shortcut_channels, int64_t next_width,
                int64_t images = 2) {
  const auto build = [=](Maker& m) {
    const ValueId narrow = m.conv(m.input({images, 13, 11, 24}), width, {same_window(3), 1, {Fn::relu}});
    const ValueId skip = shortcut_channels == 0 ? m.input({images, 13, 11, 200})
                                                : m.conv(m.input({images, 25, 21, shortcut_channels}), 200,
                                                         {{.stride = {2, 2}}});
    const ValueId wide = m.conv(narrow, 200, {{}, 1, {Fn::relu}, Residual::before}, skip);
    m.output(m.conv(wide, next_width, {.activation = {Fn::relu}}));
    m.output(wide);
  };
  return {variant + "_batch_" + std::to_string(images), build, {variant}, 3, true};
}

Case mlp(const std::string& variant, int64_t tokens, int64_t channels) {
  const auto build = [=](Maker& m) {
    const ValueId hidden = m.conv(m.input({tokens, channels}), 136, {.activation = {Fn::gelu}});
    m.output(m.conv(hidden, channels, {.residual = Residual::after}, m.input({tokens, channels})));
  };
  return {variant, build, {variant}, 2, true};
}

Case patch(const std::string& name, const Shape& x, int64_t filters, const ir::Conv& op) {
  const auto build = [=](Maker& m) {
    const ValueId input = m.input(x);
    m.output(m.conv(input, filters, op,
                    op.residual == Residual::none ? -1 : m.input({x[0], x[1], x[2], filters})));
  };
  return {"hopper_patch_" + name, build, {"hopper_patch_16", "hopper_patch_32", "hopper_patch_64"}, 1, true};
}

void upsampled_residual(Maker& m) {
  const auto repeat = [&](int64_t extent, std::vector<ValueId>& operands) {
    std::vector<int32_t> indices(2 * extent);
    for (int i = 0; i < indices.size(); ++i) indices[i] = i / 2;
    operands.push_back(m.constant(Array::of({2 * extent, 1}, indices)));
    operands.push_back(m.constant(Array::full(DType::f32, {2 * extent, 1}, 1)));
  };
  std::vector<ValueId> operands{m.conv(m.input({3, 5, 7, 16}), 141, {})};
  repeat(5, operands);
  repeat(7, operands);
  const ValueId large = m.add(ir::Resize{}, operands);
  m.output(m.conv(m.input({3, 10, 14, 520}), 141, {{}, 1, {Fn::silu, 1}, Residual::before}, large));
}

const bool kRegistered = add_cases({
    {"hopper_upsampled_residual", upsampled_residual, all_variants(), 2, true},
    patch("64_channels", {2, 13, 19, 64}, 72, {same_window(3), 1, {Fn::relu}, Residual::before}),
    patch("32_channels", {1, 9, 23, 27}, 40, {same_window(3), 1, {Fn::silu, 1}, Residual::after}),
    patch("48_channels_strided", {2, 21, 18, 48}, 24, {same_window(3, 2)}),
    patch("uneven", {1, 20, 25, 16}, 16, {{{2, 5}, {3, 2}, {2, 1}, {0, 3}, {2, 1}}}),
    patch("grouped", {2, 12, 13, 128}, 128, {same_window(3), 32, {Fn::relu}}),
    patch("many_tiles", {20, 123, 127, 16}, 8, {same_window(3)}),
    bottleneck("hopper_chain_64_0_64", 64, 0, 56),
    bottleneck("hopper_chain_64_0_64", 16, 0, 8, 290),
    bottleneck("hopper_chain_64_64_64", 40, 64, 64),
    bottleneck("hopper_chain_64_0_128", 64, 0, 128),
    bottleneck("hopper_chain_128_0_128", 128, 0, 72),
    bottleneck("hopper_chain_128_256_128", 104, 232, 128),

    mlp("hopper_chain_0_64_64", 40001, 24),
    mlp("hopper_chain_0_128_128", 333, 96),
    mlp("hopper_chain_0_192_192", 130, 192),
    {"hopper_ragged_3x3", ragged_3x3, all_variants(), 1, true},
    {"hopper_ragged_linear", ragged_linear, all_variants(), 1, true},
    {"hopper_wide_output", wide_output, all_variants(), 1, true},
    {"hopper_shortcut", shortcut, all_variants(), 1, true},
    {"hopper_many_tiles", many_tiles, persistent_variants(), 2, true},
    {"hopper_many_windows", many_windows, persistent_variants(), 1, true},
    {"hopper_halved_pieces",
     halved_pieces,
     {"hopper_cooperative_128x256_x1_deep", "hopper_cooperative_128x256_x2_deep"},
     1,
     true},
    {"hopper_thin_head", thin_head, {}, 1, true},
    {"hopper_column_bands", column_bands, persistent_variants(), 1, true},
    {"hopper_grouped",
     grouped,
     {"hopper_ping_pong_128x64_x1", "hopper_ping_pong_128x64_x2", "hopper_split_64x64_x4"}},
    stem_pool("hopper_stem_pool", {2, 3, 37, 270}, 72, 7, 1, false),
    stem_pool("hopper_stem_pool_unpadded", {1, 3, 30, 41}, 24, 3, 0, false),
    stem_pool("hopper_stem_pool_tall_blocks", {24, 3, 181, 26}, 16, 7, 1, true),
    {"hopper_stem_tall_blocks",
     [](Maker& m) {
       m.output(m.conv(m.input({16, 150, 290, 3}), 12, {same_window(3, 2), 1, {Fn::silu, 1}}));
     },
     {"hopper_stem"},
     1,
     true},
});

}  // namespace
}  // namespace darter::test
