// Which kernels a graph gets. None of this needs a GPU.
#include "cuda/choice/choose.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "backends/case.h"
#include "cuda/footprint.h"

namespace darter::test {
namespace {

using ir::ValueId;
using Kernels = std::vector<std::string>;

// The names of the steps' kernels, without their tile sizes.
Kernels kernels_of(const Maker& m, const cuda::Card& card) {
  Kernels kernels;
  for (const plan::Step& step : cuda::choose_kernels(card, m.graph).schedule.steps) {
    std::string& name = kernels.emplace_back();
    bool in_size = false;
    for (size_t i = 0; i < step.kernel.size(); ++i) {
      const char c = step.kernel[i];
      in_size = c != '+' && (in_size || (c == '_' && std::isdigit(step.kernel[i + 1]) != 0));
      if (!in_size) name += c;
    }
  }
  return kernels;
}

cuda::Card ampere() {
  return {.compute_capability = 86,
          .multiprocessors = 82,
          .shared_bytes_per_block = 99 << 10,
          .hopper_kernels = false};
}

// An input without data, which may be of any size.
ValueId input(Maker& m, DType dtype, const Shape& shape) { return m.graph.add_input({dtype, shape}, "x"); }

struct ExcitedBlock {
  Maker m{Precision::f16, DType::f16};
  ValueId expanded, depthwise, gates;

  explicit ExcitedBlock(int64_t batch, int64_t channels = 40)
      : expanded(m.conv(input(m, DType::f16, {batch, 28, 28, channels}), 240, {})) {
    depthwise = m.conv(expanded, 240, {same_window(5), 240});
    const ValueId mean = m.add(ir::Reduce{ir::Reduce::Kind::mean, 1, 2}, {depthwise});
    gates = m.conv(m.conv(mean, 10, {}), 240, {.activation = {ir::Fn::sigmoid}});
    m.output(m.conv(m.add(ir::Map{{{ir::Fn::mul, 1}}}, {depthwise, gates}), channels, {}));
  }
};

TEST(Choice, FusesAMobileBlock) {
  EXPECT_EQ(kernels_of(ExcitedBlock(1).m, ampere()), (Kernels{"depthwise+expand+excite", "direct"}));
  EXPECT_EQ(kernels_of(ExcitedBlock(64, 16).m, ampere()), (Kernels{"gated_mma+depthwise+expand+excite"}));
}

TEST(Choice, ExpandsAWideInputApart) {
  EXPECT_EQ(kernels_of(ExcitedBlock(64, 112).m, ampere()), (Kernels{"mma", "gated_mma+depthwise+excite"}));
}

TEST(Choice, KeepsValuesThatOthersRead) {
  const auto with_output = [](ValueId ExcitedBlock::*value) {
    ExcitedBlock block(1);
    block.m.output(block.*value);
    return kernels_of(block.m, ampere());
  };
  EXPECT_EQ(with_output(&ExcitedBlock::expanded), (Kernels{"direct", "depthwise+excite", "direct"}));
  EXPECT_EQ(with_output(&ExcitedBlock::depthwise),
            (Kernels{"depthwise+expand", "squeeze_excite+scale", "direct"}));
  EXPECT_EQ(with_output(&ExcitedBlock::gates),
            (Kernels{"depthwise+expand", "squeeze_excite", "direct+scaling"}));
}

TEST(Choice, UsesTensorCoresUnlessAskedForIeee) {
  for (const Precision precision : {Precision::f32, Precision::tf32, Precision::f16, Precision::bf16}) {
    Maker m(precision, storage_type(precision));
    const ValueId image = m.add(ir::Transpose{{0, 2, 3, 1}}, {input(m, DType::f32, {8, 3, 64, 64})});
    m.output(m.conv(m.conv(image, 64, {same_window(7, 2)}), 64, {same_window(3), 16}));
    const Kernels narrow =
        precision == Precision::tf32 ? Kernels{"mma", "mma"} : Kernels{"mma_patch", "mma_sliced_patch"};
    const Kernels ieee{"copy_tiles", "scalar_gemm", "scalar_direct"};
    EXPECT_EQ(kernels_of(m, ampere()), precision == Precision::f32 ? ieee : narrow);
  }
}

TEST(Choice, CopiesTheOperandsOnlyOfALargeMatMul) {
  const auto kernels_for = [](const Shape& left, const Shape& right) {
    Maker m(Precision::f16, DType::f16);
    m.output(m.add(ir::MatMul{}, {input(m, DType::f16, left), input(m, DType::f16, right)}));
    return kernels_of(m, ampere());
  };
  EXPECT_EQ(kernels_for({256, 48, 196}, {256, 196, 48}), Kernels{"mma_strided"});
  EXPECT_EQ(kernels_for({2, 48, 65536}, {2, 65536, 48}), Kernels{"mma_strided_split"});
  EXPECT_EQ(kernels_for({4096, 512}, {512, 4096}), Kernels{"mma"});
}

TEST(Choice, SlicesATileOnlyWhereBlocksAreFew) {
  const auto kernels_at = [](int64_t batch, int64_t channels, int size) {
    Maker m(Precision::f16, DType::f16);
    m.output(m.conv(input(m, DType::f16, {batch, 14, 14, channels}), 256, {same_window(size)}));
    return kernels_of(m, {.hopper_kernels = false});
  };
  EXPECT_EQ(kernels_at(16, 1024, 1), Kernels{"mma_sliced"});
  EXPECT_EQ(kernels_at(8, 256, 3), Kernels{"mma_sliced_patch"});
  EXPECT_EQ(kernels_at(128, 1024, 1), Kernels{"mma"});
  EXPECT_EQ(kernels_at(128, 256, 3), Kernels{"mma"});
}

// Sums in the finer units would overflow, and the coarser ones would round a result by too much.
TEST(Choice, KeepsIntegerTermsApartWhoseUnitsDoNotSuit) {
  const auto kernels_with = [](float scale) {
    Maker m(Precision::f16, DType::f16);
    const auto layer = [&](const ir::Conv& op, float unit, ValueId residual) {
      std::vector inputs{
          input(m, DType::u8, {8, 56, 56, 64}), m.constant(Array::full(DType::i8, {128, 1, 1, 64}, 100)),
          m.constant(Array::full(DType::f32, {128}, unit)), m.constant(Array::full(DType::f32, {128}, 0))};
      if (residual >= 0) inputs.push_back(residual);
      return m.add(op, inputs);
    };
    const ValueId term = layer({.integer = ir::Conv::Integer{}}, scale, -1);
    m.output(
        layer({.residual = ir::Residual::before, .integer = ir::Conv::Integer{0, {}, {1, 0}}}, 1e-4F, term));
    return kernels_of(m, ampere());
  };
  EXPECT_EQ(kernels_with(0.2F), Kernels{"mma+int8+shortcut"});
  EXPECT_EQ(kernels_with(0.7F), (Kernels{"mma+int8", "mma+int8"}));
}

TEST(Choice, FusesAStemAndAShortcutOnEveryCard) {
  const cuda::Card turing{.compute_capability = 75,
                          .multiprocessors = 40,
                          .shared_bytes_per_block = 64 << 10,
                          .hopper_kernels = false};
  Maker m(Precision::f16, DType::f16);
  const ValueId stem = m.conv(input(m, DType::f16, {8, 224, 224, 3}), 64, {same_window(7, 2)});
  const ValueId x = m.add(ir::Pool{ir::Pool::Kind::max, same_window(3, 2)}, {stem});
  m.output(m.conv(x, 256, {.residual = ir::Residual::before},
                  m.conv(input(m, DType::f16, {8, 56, 56, 64}), 256, {})));
  for (const cuda::Card& card : {ampere(), turing})
    EXPECT_EQ(kernels_of(m, card), (Kernels{"mma_patch+pool", "mma+shortcut"}));
}

TEST(Choice, LeavesOnlySmallLayersToTheDirectKernel) {
  const auto kernels = [](int64_t batch, const cuda::Card& card) {
    Maker m(Precision::f16, DType::f16);
    const ValueId x = input(m, DType::f16, {batch, 14, 14, 128});
    m.output(m.conv(m.conv(x, 64, {}), 64, {same_window(3)}));
    return kernels_of(m, card);
  };
  for (const cuda::Card& card : {ampere(), cuda::Card{}}) {
    EXPECT_EQ(kernels(1, card), (Kernels{"direct", "direct"}));
    EXPECT_EQ(std::ranges::count(kernels(256, card), "direct"), 0);
  }
}

// ---- Hopper, which a Card describes by default.

ValueId bottleneck(Maker& m, ValueId x, int64_t narrow) {
  const ValueId reduced = m.conv(x, narrow, {.activation = {ir::Fn::relu}});
  const ValueId filtered = m.conv(reduced, narrow, {.window = same_window(3), .activation = {ir::Fn::relu}});
  return m.conv(filtered, 4 * narrow, {.activation = {ir::Fn::relu}, .residual = ir::Residual::before}, x);
}

Maker two_bottlenecks(int64_t batch) {
  Maker m(Precision::f16, DType::f16);
  m.output(bottleneck(m, bottleneck(m, input(m, DType::f16, {batch, 56, 56, 256}), 64), 64));
  return m;
}

std::string kernel_of_layer(const Shape& shape, int64_t filters, const ir::Conv& op,
                            std::string_view variant = {}) {
  Maker m(Precision::f16, DType::f16);
  m.output(m.conv(input(m, DType::f16, shape), filters, op));
  return cuda::choose_kernels({}, m.graph, variant).schedule.steps.at(0).kernel;
}

TEST(HopperChoice, SuitsTheKernelToTheLayer) {
  EXPECT_TRUE(kernel_of_layer({1, 7, 7, 512}, 512, {same_window(3)}).starts_with("hopper_split"));
  EXPECT_TRUE(kernel_of_layer({1, 64, 64, 4096}, 4096, {}).starts_with("hopper_cooperative_128x256"));
  EXPECT_TRUE(kernel_of_layer({32, 160, 160, 16}, 16, {same_window(3)}).starts_with("hopper_patch"));
  EXPECT_EQ(kernel_of_layer({8, 224, 224, 3}, 64, {same_window(7, 2)}), "hopper_stem");
}

TEST(HopperChoice, ChainsLayersOnlyWhenTheyFillTheCard) {
  const auto chains = [](int64_t batch) {
    return std::ranges::count(kernels_of(two_bottlenecks(batch), {}), "hopper_chain");
  };
  EXPECT_EQ(chains(1), 0);
  EXPECT_EQ(chains(64), 1);
}

TEST(Choice, ChainsNarrowLayersWithoutWgmma) {
  const Kernels kernels = kernels_of(two_bottlenecks(64), ampere());
  EXPECT_EQ(std::ranges::count(kernels, "mma_chain"), 1);
  for (const bool is_read_between : {false, true}) {
    Maker m(Precision::f16, DType::f16);
    const ValueId wide = m.conv(input(m, DType::f16, {100'000, 64}), 256, {.activation = {ir::Fn::gelu}});
    if (is_read_between) m.output(m.add(ir::Map{{{ir::Fn::neg}}}, {wide}));
    m.output(m.conv(wide, 64, {}));
    EXPECT_EQ(std::ranges::count(kernels_of(m, ampere()), "mma_chain"), is_read_between ? 0 : 1);
  }
}

TEST(HopperChoice, FusesRoundingsAndShortcutsInEightBits) {
  using Integer = ir::Conv::Integer;
  Maker m(Precision::f16, DType::f16);
  const ValueId ones = m.constant(Array::full(DType::f32, {128}, 1));
  const ValueId weights = m.constant(Array::full(DType::i8, {128, 1, 1, 128}, 1));
  const ir::Map rounding{{{.fn = ir::Fn::quantise, .a = 1}}, DType::u8};
  const ValueId x = input(m, DType::f16, {64, 28, 28, 128});
  const ValueId plain = m.add(rounding, {x}), normed = m.add(rounding, {m.add(ir::Norm{}, {x, ones, ones})});
  const ValueId term = m.add(ir::Conv{.integer = Integer{}}, {plain, weights, ones, ones});
  m.output(m.add(ir::Conv{.residual = ir::Residual::before, .integer = Integer{0, {}, {1, 0}}},
                 {normed, weights, ones, ones, term}));
  EXPECT_EQ(kernels_of(m, {}), (Kernels{"quantise_rows", "norm_vectors+u8", "hopper_int8"}));
}

TEST(HopperChoice, GatesAProjectionAsItReads) {
  EXPECT_TRUE(kernels_of(ExcitedBlock(64).m, {}).back().starts_with("gated_hopper"));
}

TEST(HopperChoice, TakesTheVariantThatIsAskedForIfItFits) {
  const Shape shape{1, 64, 64, 4096};
  for (const char* variant : {"hopper_cooperative_128x256_x2", "hopper_cooperative_128x256_x2_deep",
                              "hopper_ping_pong_64x128_x1"}) {
    EXPECT_EQ(kernel_of_layer(shape, 4096, {}, variant), variant);
  }
  EXPECT_EQ(kernel_of_layer(shape, 4096, {}, "hopper_patch"), kernel_of_layer(shape, 4096, {}));
}

TEST(HopperChoice, FollowsTheCardsRates) {
  Maker m(Precision::f16, DType::f16);
  m.output(m.conv(input(m, DType::f16, {1, 7, 7, 512}), 512, {same_window(3)}));
  cuda::Card card;
  card.rates.split.launch_us = 1000;
  EXPECT_NE(kernels_of(m, card), Kernels{"hopper_split"});
}

cuda::Footprint footprint_of(int64_t batch) {
  return cuda::Footprint::of(cuda::choose_kernels(ampere(), ExcitedBlock(batch).m.graph).schedule);
}

int64_t advised_batch(const std::string& advice) {
  return std::stoll(advice.substr(advice.find_first_of("0123456789")));
}

TEST(Footprint, AdvisesABatchThatFits) {
  constexpr size_t kAvailable = size_t{1} << 30;
  const size_t bytes = footprint_of(advised_batch(footprint_of(10000).advice(kAvailable))).bytes;
  EXPECT_LE(bytes, kAvailable);
  EXPECT_GE(bytes, kAvailable * 3 / 4);
  EXPECT_NE(footprint_of(4).advice(1000).find("smaller input size"), std::string::npos);
}

TEST(Footprint, AdvisesABatchThatKernelsCanIndex) {
  const cuda::Footprint huge = footprint_of(1'000'000);
  ASSERT_GT(huge.largest_buffer, cuda::kMaxBufferElements);
  EXPECT_LE(footprint_of(advised_batch(huge.advice(size_t{1} << 50))).largest_buffer,
            cuda::kMaxBufferElements);
}

}  // namespace
}  // namespace darter::test
