// Steps that take in their neighbours: norms with moves and sums, convolutions that read through the node
// before them, and squeeze-and-excite.
#include "base/format.h"
#include "case.h"

namespace darter::test {
namespace {

using ir::Fn;
using ir::ValueId;

ValueId norm(Maker& m, ValueId x) {
  const Shape channels{m.graph.shape(x).back()};
  return m.add(ir::Norm{1e-5F}, {x, m.constant(m.random(channels)), m.constant(m.random(channels))});
}

ValueId sum(Maker& m, ValueId a, ValueId b) { return m.add(ir::Map{{{Fn::add, 1}}}, {a, b}); }

ValueId gathered(Maker& m, ValueId x, int64_t picks, bool pads) {
  const Shape shape = m.graph.shape(x);
  const Array indices = m.random_integers(DType::i32, {picks}, pads ? -9 : 0, shape[1] - 1);
  return m.add(ir::Gather{pads}, {x, m.constant(indices.view({shape[0], picks}, {0, 1}))});
}

Case norm_beside(const std::string& name, const char* kernel, ValueId (*build)(Maker&, ValueId)) {
  return {"norm_" + name,
          [=](Maker& m) {
            for (const int64_t channels : {24, 200, 1160}) m.output(build(m, m.input({3, 37, channels})));
          },
          {kernel},
          2};
}

ValueId other_like(Maker& m, ValueId x) { return m.input(m.graph.shape(x)); }

std::vector<std::string> scaling_variants() {
  return {"hopper_ping_pong_128x64_x1",
          "hopper_ping_pong_64x128_x2",
          "hopper_ping_pong_128x128_x1",
          "hopper_split_64x32_x1",
          "hopper_split_64x64_x2",
          "hopper_split_64x128_x4",
          "mma_128x64",
          "mma_64x64_split2",
          "mma_64x32"};
}

void scaled_by_constants(Maker& m) {
  const ValueId x =
      m.add(ir::Slice{{0, 0, 0, 8}, {1, 1, 1, 1}, {3, 13, 11, 264}}, {m.input({3, 13, 11, 288})});
  const std::vector inputs{x, m.constant(m.random({1, 1, 1, 264})), m.constant(m.random({264}))};
  m.output(m.conv(m.add(ir::Map{{{Fn::mul, 1}, {Fn::add, 2}, {Fn::relu}}}, inputs), 136, {}));
  m.output(m.conv(m.add(ir::Map{{{Fn::relu}}}, {x}), 72, {.activation = {Fn::relu}}));
  m.output(
      m.conv(m.add(ir::Map{{{Fn::mul, 1}, {Fn::add, 2}, {.fn = Fn::clip, .a = -0.25F, .b = 0.5F}}}, inputs),
             40, {}));
}

void scaled_by_gates(Maker& m) {
  for (const bool gates_first : {false, true}) {
    const ValueId x = m.input({9, 3, 7, 264}), gates = m.input({9, 1, 1, 264});
    const ValueId scaled =
        m.add(ir::Map{{{Fn::mul, 1}}}, gates_first ? std::vector{gates, x} : std::vector{x, gates});
    m.output(m.conv(scaled, 136, {.residual = ir::Residual::before}, m.input({9, 3, 7, 136})));
  }
}

Case volume(const std::string& name, const Shape& shape, const ir::Frames& frames, const ir::Window& window,
            std::vector<std::string> variants) {
  return {"frames_" + name,
          [=](Maker& m) {
            m.output(m.conv(m.add(frames, {m.input(shape)}), 40, {window, 1, {Fn::relu}}));
          },
          std::move(variants)};
}

void frames_alone(Maker& m) {
  const ValueId planes = m.add(ir::Transpose{{0, 2, 3, 4, 1}}, {m.input(m.random({2, 3, 5, 6, 7}))});
  m.output(m.add(ir::Frames{{3, 1, 1, 1}, 5}, {planes}));
  m.output(m.add(ir::Frames{{2, 2, 3, -1}, 3}, {m.input({2, 7, 3, 5, 24})}));
}

Case excitation(const std::string& name, const Shape& shape, int64_t hidden, std::vector<ir::Link> links) {
  return {"squeeze_excite_" + name,
          [=](Maker& m) {
            const ValueId x = m.input(shape, -1, 2);
            const ValueId mean = m.add(ir::Reduce{ir::Reduce::Kind::mean, 1, 2}, {x});
            const ValueId gates = m.conv(m.conv(mean, hidden, {.activation = {Fn::relu}}), shape[3],
                                         {.activation = {Fn::sigmoid}});
            m.output(links.empty() ? gates : m.add(ir::Map{links}, {x, gates, m.input(shape)}));
          },
          {"squeeze_excite"},
          2};
}

// The stream has a mean of its own, which the second layer's weights must take off.
void norm_between_layers(Maker& m, int64_t tokens) {
  for (const ir::Activation activation : {ir::Activation{Fn::gelu}, {Fn::identity}, {Fn::silu, 1}}) {
    const bool centred = activation.fn != Fn::identity;
    const ValueId stream = m.conv(m.input({3, tokens, 520}), 384, {.residual = ir::Residual::before},
                                  m.input({3, tokens, 384}, -1, 3));
    const ValueId normed =
        m.add(ir::Norm{1e-3F, centred}, {stream, m.constant(m.random({384})), m.constant(m.random({384}))});
    m.output(m.conv(normed, 328, {.activation = activation}));
    m.output(stream);
  }
}

void transposing_maps(Maker& m) {
  const ValueId wide = m.add(ir::Map{{{Fn::neg}}}, {m.input({2, 136, 80})});
  const ValueId ragged = m.add(ir::Slice{{0, 0, 0}, {1, 1, 1}, {2, 136, 75}}, {wide});
  const ValueId turned = m.add(ir::Transpose{{0, 2, 1}}, {ragged});
  m.output(m.add(ir::Map{{{Fn::add, 1}, {Fn::mul, 2}}}, {m.input({2, 75, 136}), turned, m.input({75, 1})}));
  m.output(m.wide(m.add(ir::Map{{{Fn::sigmoid}}}, {turned})));
  // The Conv wants padded rows, which end within a vector.
  m.output(m.conv(m.add(ir::Transpose{{0, 2, 1}}, {m.input(m.random({3, 99, 72}))}), 16, {}));
}

void rotations(Maker& m) {
  for (const Shape& pairs : {Shape{3, 17, 12, 2, 1}, Shape{3, 17, 1, 2, 16}, Shape{3, 17, 3, 2, 1}}) {
    const ValueId x = m.input(pairs);
    const ValueId reversed = m.add(ir::Slice{{0, 0, 0, 1, 0}, {1, 1, 1, -1, 1}, pairs}, {x});
    const Shape angles(pairs.begin() + 1, pairs.end());
    m.output(m.add(ir::Map{{{Fn::mul, 1}, {Fn::multiply_add, 2, 3}}},
                   {x, m.constant(m.random(angles)), reversed, m.constant(m.random(angles))}));
  }
}

// Large enough for the kernel of their own, with each input as the first one's factor.
void many_rotations(Maker& m) {
  const Shape pairs{6, 1367, 128, 2, 1}, angles{1367, 128, 2, 1};
  const ValueId x = m.input(pairs),
                reversed = m.add(ir::Slice{{0, 0, 0, 1, 0}, {1, 1, 1, -1, 1}, pairs}, {x});
  const ValueId cosines = m.constant(m.random(angles)), sines = m.input(angles);
  m.output(m.add(ir::Map{{{Fn::mul, 1}, {Fn::multiply_add, 2, 3}}}, {x, cosines, reversed, sines}));
  m.output(m.add(ir::Map{{{Fn::mul, 2}, {Fn::multiply_add, 3, 1}}}, {reversed, x, sines, cosines}));
  m.output(m.add(ir::Map{{{Fn::mul, 3}, {Fn::multiply_add, 1, 2}}}, {x, m.input(pairs), sines, cosines}));
}

const bool registered = add_cases({
    norm_beside("after_rows", "norm_vectors+rows",
                [](Maker& m, ValueId x) { return norm(m, gathered(m, x, 45, true)); }),
    norm_beside("before_rows", "norm_vectors+rows",
                [](Maker& m, ValueId x) { return gathered(m, norm(m, x), 49, true); }),
    norm_beside("of_heads", "norm_vectors+rows",
                [](Maker& m, ValueId x) {
                  return norm(m, m.add(ir::Slice{{0, 5, 0}, {1, 1, 1}, {3, 11, m.graph.shape(x)[2]}}, {x}));
                }),
    norm_beside("after_rows_and_sum", "norm_vectors+rows+add",
                [](Maker& m, ValueId x) {
                  const ValueId other = m.input({3, 30, m.graph.shape(x)[2]});
                  const ValueId stream = sum(m, other, gathered(m, x, 30, false));
                  m.output(stream);
                  return norm(m, stream);
                }),
    norm_beside("between_rows_and_sum", "norm_vectors+rows+add",
                [](Maker& m, ValueId x) { return sum(m, x, norm(m, gathered(m, x, 37, false))); }),
    norm_beside("after_sum", "norm_vectors+add",
                [](Maker& m, ValueId x) { return norm(m, sum(m, x, other_like(m, x))); }),
    {"gather_pads",
     [](Maker& m) {
       for (const int64_t width : {3, 16}) m.output(gathered(m, m.input({2, 9, width}), 33, true));
     }},
    {"gather_channels",
     [](Maker& m) {
       m.output(gathered(m, m.input({45, 29, 1}), 40, true));
     },
     {"gather_channels"}},
    {"map_of_unaligned_rows",
     [](Maker& m) {
       const ValueId rows = m.input({3, 49, 17});
       const auto part = [&](int64_t first, int64_t count) {
         return m.add(ir::Slice{{0, 0, first}, {1, 1, 1}, {3, 49, count}}, {rows});
       };
       m.output(m.add(ir::Map{{{Fn::mul, 1}}}, {part(1, 16), part(0, 1)}));
     },
     {"map_vectors"}},
    {"map_of_a_scattered_gate",
     [](Maker& m) {
       const ValueId gate = m.add(ir::Slice{{0, 0, 1}, {1, 1, 3}, {2, 1, 24}}, {m.input({2, 1, 73})});
       m.output(m.add(ir::Map{{{Fn::mul, 1}}}, {m.input({2, 37, 24}), gate}));
     },
     {"map_vectors"}},
    {"scaled_by_constants", scaled_by_constants, scaling_variants(), 2},
    {"scaled_by_gates", scaled_by_gates, scaling_variants(), 2},
    {"norm_between_layers",
     [](Maker& m) { norm_between_layers(m, 67); },
     {"hopper_ping_pong_128x64_x1", "hopper_ping_pong_128x128_x1", "hopper_ping_pong_64x128_x2",
      "hopper_cooperative_128x192_x1", "hopper_cooperative_128x256_x2", "hopper_split_64x32_x1",
      "hopper_split_64x128_x1", "hopper_split_64x32_x2", "hopper_split_64x64_x4", "hopper_split_64x128_x2"},
     3},
    {"norm_between_layers_of_few_rows",
     [](Maker& m) { norm_between_layers(m, 7); },
     {"hopper_split_64x128_x1", "hopper_split_64x64_x4"},
     3},
    {"frames_alone", frames_alone},
    volume("same", {2, 5, 9, 7, 64}, {{3, 1, 1, 1}, 5}, same_window(3),
           {"hopper_ping_pong_128x64_x2", "hopper_cooperative_128x192_x1", "hopper_split_64x64_x4",
            "hopper_patch_16", "mma_128x128", "mma_64x32_split3"}),
    volume("strided", {3, 8, 11, 12, 128}, {{3, 2, 2, 2}, 4}, same_window(3, 2),
           {"hopper_ping_pong_64x128_x1", "hopper_split_64x32_x8", "mma_64x64"}),
    volume("narrow", {2, 4, 10, 19, 48}, {{2, 1, 1, 1}, 5}, same_window(3),
           {"hopper_patch_64", "mma_128x32"}),
    excitation("gates", {3, 7, 5, 136}, 34, {}),
    excitation("scale", {2, 37, 29, 72}, 6, {{Fn::mul, 1}}),
    excitation("residual", {1, 9, 9, 520}, 130, {{Fn::mul, 1}, {Fn::add, 2}, {Fn::relu}}),
    excitation("clipped", {2, 9, 7, 72}, 10, {{Fn::mul, 1}, {.fn = Fn::clip, .a = -0.25F, .b = 0.5F}}),
    {"map_transposing", transposing_maps, {"map_squares", "copy_squares"}, 2},
    {"map_rotations", rotations},
    {"map_many_rotations", many_rotations, {}, 1, true},
});

}  // namespace
}  // namespace darter::test
