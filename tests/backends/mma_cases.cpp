// The kernels of the cards other than Hopper: every tile, and each fusion.
#include "case.h"

namespace darter::test {
namespace {

using ir::Fn;
using ir::Residual;
using ir::ValueId;

const std::vector<std::string> kTiles{
    "mma_128x256",        "mma_128x128",     "mma_128x64",       "mma_64x64",
    "mma_128x32",         "mma_64x32",       "mma_sliced_64x64", "mma_sliced_64x64_split2",
    "mma_128x128_split2", "mma_64x64_split3"};
const std::vector<std::string> kPatches{"mma_patch_256x64", "mma_patch_128x64", "mma_patch_256x32",
                                        "mma_patch_128x32", "mma_patch_64x32"};

void tiles(Maker& m) {
  const ValueId x = m.input({2, 11, 13, 40});
  m.output(m.conv(x, 136, {same_window(3), 1, {Fn::relu}, Residual::before}, m.input({2, 11, 13, 136})));
  m.output(m.conv(x, 37, {same_window(3, 2), 1, {Fn::silu, 1}}));
  m.output(m.conv(x, 21, {same_window(3, 1, 4), 1, {Fn::relu}, Residual::after}, m.input({2, 11, 13, 21})));
  m.output(m.conv(x, 80, {same_window(5), 10}));
  m.output(m.add(ir::MatMul{}, {m.input({2, 37, 260}), m.input({2, 260, 48})}));
}

// A block then has several jobs, of one step and of a few.
void many_tiles(Maker& m) {
  const ValueId x = m.input({3, 150, 130, 16});
  m.output(
      m.conv(x, 40, {.activation = {Fn::relu}, .residual = Residual::before}, m.input({3, 150, 130, 40})));
  m.output(m.conv(x, 16, {same_window(3)}));
}

// With the pointwise term first, with it last, and with both pointwise.
void shortcuts(Maker& m) {
  const ValueId large = m.input({2, 13, 17, 72}), small = m.input({2, 7, 9, 88});
  const ir::Window strided{.stride = {2, 2}};
  m.output(
      m.conv(small, 72, {same_window(3), 1, {Fn::relu}, Residual::before}, m.conv(large, 72, {strided})));
  m.output(m.conv(large, 43, {strided, 1, {}, Residual::after}, m.conv(small, 43, {same_window(3)})));
  m.output(m.conv(large, 136, {strided, 1, {Fn::silu, 1}, Residual::before}, m.conv(small, 136, {})));
  m.output(m.conv(small, 24, {.residual = Residual::before}, m.conv(large, 24, {same_window(3, 2)})));
}

void patches(Maker& m) {
  const ValueId x = m.input({2, 21, 37, 24});
  m.output(m.conv(x, 72, {same_window(3), 1, {Fn::relu}, Residual::before}, m.input({2, 21, 37, 72})));
  m.output(m.conv(x, 19, {same_window(3, 2), 1, {Fn::silu, 1}}));
  m.output(m.conv(x, 16, {{{2, 5}, {3, 2}, {2, 3}, {0, 3}, {2, 1}}}));
  m.output(m.conv(m.input({1, 9, 30, 96}), 96, {same_window(3), 12}));
  m.output(m.conv(m.input({1, 9, 30, 42}), 30, {same_window(3), 2}));
  m.output(m.wide(m.conv(m.input({1, 20, 19, 12}), 32, {same_window(3)})));
  const ValueId picture = m.add(ir::Transpose{{0, 2, 3, 1}}, {m.input(m.random({2, 3, 45, 70}))});
  for (const int stride : {1, 2, 3, 4}) m.output(m.conv(picture, 40, {same_window(7, stride)}));
}

// With more slices than the ring holds, with a count that the warps cannot share evenly, and with only one.
void deep_patches(Maker& m) {
  const ValueId x = m.input({2, 13, 14, 136}), narrow = m.input({1, 21, 37, 8});
  m.output(m.conv(x, 72, {same_window(3), 1, {Fn::relu}, Residual::before}, m.input({2, 13, 14, 72})));
  m.output(m.conv(x, 19, {same_window(3, 2), 1, {Fn::silu, 1}}));
  m.output(m.conv(m.input({1, 7, 7, 512}), 40, {same_window(3)}));
  m.output(m.conv(m.input({1, 9, 30, 96}), 96, {same_window(3, 1, 2), 3}));
  m.output(m.wide(m.conv(narrow, 32, {same_window(3)})));
  m.output(m.conv(narrow, 16, {{{2, 1}}}));
}

void pooled_patches(Maker& m) {
  const auto pooled = [&](ValueId x, const ir::Window& window) {
    m.output(m.add(ir::Pool{ir::Pool::Kind::max, window}, {x}));
  };
  pooled(m.conv(m.input({2, 61, 50, 3}), 72, {same_window(7, 2), 1, {Fn::relu}}), same_window(3, 2));
  pooled(m.conv(m.input({1, 22, 35, 16}), 24, {same_window(3)}), {{2, 2}, {2, 2}});
  pooled(m.conv(m.input({1, 24, 22, 4}), 32, {same_window(3, 2)}), {{3, 3}, {2, 2}, {1, 1}, {0, 0}, {1, 1}});
}

// A bottleneck's expansion and the next reduction, at sizes that fill no chunk. The shortcut's window has the
// stride, and it comes first if that is one.
void add_bottleneck(Maker& m, int64_t depth, int64_t shortcut, int stride, int64_t tail) {
  const ValueId x = m.input({3, 13, 11, depth});
  const ir::Conv adding{{}, 1, {Fn::relu}, Residual::before};
  ValueId wide = -1;
  if (shortcut == 0) {
    wide = m.conv(x, 264, adding, m.input({3, 13, 11, 264}));
  } else if (stride == 1) {
    wide = m.conv(x, 264, adding, m.conv(m.input({3, 13, 11, shortcut}), 264, {}));
  } else {
    wide = m.conv(m.input({3, 25, 22, shortcut}), 264,
                  {{.stride = {stride, stride}}, 1, {Fn::relu}, Residual::before}, m.conv(x, 264, {}));
  }
  m.output(m.conv(wide, tail, {.activation = {Fn::relu}}));
  m.output(wide);
}

void add_mlp(Maker& m, int64_t channels, int64_t hidden, const ir::Activation& activation) {
  const ValueId x = m.input({3, 101, channels});
  m.output(m.conv(m.conv(x, hidden, {.activation = activation}), channels, {.residual = Residual::after}, x));
}

void chains(Maker& m) {
  add_bottleneck(m, 64, 0, 1, 56);
  add_bottleneck(m, 24, 0, 1, 128);
  add_bottleneck(m, 40, 64, 1, 64);
  add_bottleneck(m, 64, 16, 2, 8);
  add_bottleneck(m, 128, 0, 1, 104);
  add_bottleneck(m, 136, 0, 1, 192);
  add_mlp(m, 96, 384, {Fn::gelu});
  add_mlp(m, 8, 16, {Fn::silu, 1});
  add_mlp(m, 192, 328, {Fn::gelu});
}

const bool kRegistered = add_cases({
    {"mma_tiles", tiles, kTiles},
    {"mma_many_tiles", many_tiles, {kTiles.begin(), kTiles.end() - 3}, 1, true},
    {"mma_shortcuts", shortcuts, kTiles, 2},
    {"mma_chains", chains, {"mma_chain_16x3", "mma_chain_16x8", "mma_chain_32x4", "mma_chain_32x6"}, 3},
    {"mma_patches", patches, kPatches},
    {"mma_sliced_patches",
     deep_patches,
     {"mma_sliced_patch_128x32", "mma_sliced_patch_64x64", "mma_sliced_patch_64x32"}},
    {"mma_pooled_patches", pooled_patches, kPatches},
});

}  // namespace
}  // namespace darter::test
