// What the case table cannot see: which kernels a plan takes, and what it allocates.
#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <cstdlib>

#include "cpu/backend.h"

namespace {
std::atomic<int64_t> allocations = 0;
}

void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
void operator delete(void* data) noexcept { std::free(data); }
void operator delete(void* data, size_t /*bytes*/) noexcept { std::free(data); }

namespace darter::cpu {
namespace {

using Names = std::vector<std::string>;

ir::Window three_by_three() { return {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}; }

ir::ValueId add(ir::Graph& graph, ir::Op op, std::vector<ir::ValueId> inputs) {
  return graph.add_node(std::move(op), std::move(inputs)).outputs[0];
}

ir::ValueId add_conv(ir::Graph& graph, ir::ValueId x, const Array& weights, const ir::Conv& op) {
  const ir::ValueId ones = graph.add_constant(Array::full(DType::f32, {weights.shape()[0]}, 1));
  return add(graph, op, {x, graph.add_constant(weights), ones, ones});
}

Array filled(Shape shape) { return Array::full(DType::f32, std::move(shape), 0.01); }

Names kernels_of(const plan::Program& program) {
  Names names;
  for (const plan::Step& step : program.schedule().steps) names.push_back(step.kernel);
  return names;
}

// A mobile block, squeeze-and-excite and attention.
ir::Graph mixed_graph() {
  ir::Graph graph;
  ir::ValueId x = graph.add_input({DType::f32, {1, 16, 16, 8}}, "x");
  x = add_conv(graph, x, filled({48, 1, 1, 8}), {});
  x = add_conv(graph, x, filled({48, 3, 3, 1}), {three_by_three(), 48});
  x = add_conv(graph, x, filled({16, 1, 1, 48}), {});
  x = add(graph, ir::Map{{{ir::Fn::mul, 1}}}, {x, add(graph, ir::Reduce{ir::Reduce::Kind::mean, 1, 2}, {x})});
  x = add_conv(graph, x, filled({16, 1, 1, 16}), {});
  x = add(graph, ir::Attention{}, {x, x, x});
  x = add(graph, ir::Map{{{ir::Fn::log}}}, {x});
  graph.outputs.push_back({"y", add(graph, ir::TopK{3}, {x})});
  return graph;
}

// As the layers of integer_cases.cpp, which check that each way is exact.
TEST(Plans, TakeWinogradIn8BitsWhereItPaysAndItsSumsFit) {
  const auto context = open_device({.threads = 1})->make_context();
  const auto kernel = [&](int64_t side, int64_t channels, int weight) {
    ir::Graph graph;
    const ir::ValueId x = graph.add_input({DType::u8, {1, side, side, channels}}, "x");
    const ir::Conv op{.window = three_by_three(), .integer = ir::Conv::Integer{}};
    graph.outputs.push_back(
        {"y", add_conv(graph, x, Array::full(DType::i8, {32, 3, 3, channels}, weight), op)});
    return kernels_of(*context->compile(graph)).at(0);
  };
  EXPECT_EQ(kernel(1, 112, -128), "direct_int8");
#ifdef __x86_64__
  EXPECT_EQ(kernel(24, 112, -128), "winograd_4x4_int8");
  EXPECT_NE(kernel(24, 116, -128), "winograd_4x4_int8");
  EXPECT_EQ(kernel(24, 116, -100), "winograd_4x4_int8");
#endif
}

TEST(Plans, FuseMobileBlocksAndGates) {
  const auto context = open_device({.threads = 2})->make_context();
  EXPECT_EQ(kernels_of(*context->compile(mixed_graph())),
            (Names{"expand_depthwise_project", "reduce", "gated_pointwise", "attention", "map", "top_k"}));
}

TEST(Plans, TakeMeansInTheDepthwiseStep) {
  ir::Graph graph;
  ir::ValueId x = graph.add_input({DType::f32, {1, 16, 16, 8}}, "x");
  x = add_conv(graph, x, filled({8, 3, 3, 1}), {three_by_three(), 8});
  x = add(graph, ir::Map{{{ir::Fn::mul, 1}}}, {x, add(graph, ir::Reduce{ir::Reduce::Kind::mean, 1, 2}, {x})});
  graph.outputs.push_back({"y", add_conv(graph, x, filled({4, 1, 1, 8}), {})});
  EXPECT_EQ(kernels_of(*open_device({.threads = 2})->make_context()->compile(graph)),
            (Names{"depthwise_mean", "gated_pointwise"}));
}

TEST(Plans, FuseABlockWhoseDepthwiseLayerSeesTokensAsAnImage) {
  ir::Graph graph;
  ir::ValueId x = add_conv(graph, graph.add_input({DType::f32, {1, 256, 8}}, "x"), filled({48, 1, 1, 8}), {});
  x = add(graph, ir::Reshape{{1, 16, 16, 48}}, {x});
  x = add(graph, ir::Reshape{{1, 256, 48}},
          {add_conv(graph, x, filled({48, 3, 3, 1}), {three_by_three(), 48})});
  graph.outputs.push_back({"y", add_conv(graph, x, filled({8, 1, 1, 48}), {})});
  EXPECT_EQ(kernels_of(*open_device({.threads = 1})->make_context()->compile(graph)),
            Names{"expand_depthwise_project"});
}

TEST(Plans, SlideChannelMultipliersAndApplyBatchNormsOnReading) {
  ir::Graph graph;
  ir::ValueId x = graph.add_input({DType::f32, {1, 16, 16, 8}}, "x");
  x = add_conv(graph, x, filled({16, 3, 3, 1}), {three_by_three(), 8});
  const ir::ValueId table = graph.add_constant(filled({16}));
  x = add(graph, ir::Map{{{ir::Fn::mul, 1}, {ir::Fn::add, 2}, {ir::Fn::relu}}}, {x, table, table});
  graph.outputs.push_back({"y", add_conv(graph, x, filled({8, 1, 1, 16}), {})});
  EXPECT_EQ(kernels_of(*open_device({.threads = 1})->make_context()->compile(graph)),
            (Names{"depthwise", "affine_pointwise"}));
}

TEST(Plans, CopyInterleavedSlicesInOneStep) {
  ir::Graph graph;
  const ir::ValueId x = graph.add_input({DType::f32, {8, 6, 3}}, "x");
  const auto half = [&](int64_t first) {
    return add(graph, ir::Slice{{first, 0, 0}, {2, 1, 1}, {4, 6, 3}}, {x});
  };
  graph.outputs.push_back({"y", add(graph, ir::Concat{2}, {half(0), half(1)})});
  EXPECT_EQ(kernels_of(*open_device({.threads = 2})->make_context()->compile(graph)),
            Names{"interleaved_copies"});
}

TEST(Plans, RunWithoutAllocating) {
  const auto context = open_device({.threads = 2})->make_context();
  const auto program = context->compile(mixed_graph());
  const Array x = filled({1, 16, 16, 8});
  const Array y = filled({1, 16, 16, 3});
  const void* inputs[] = {x.data()};
  void* outputs[] = {y.data()};
  const int64_t before = allocations;
  program->run(inputs, outputs);
  EXPECT_EQ(allocations, before);
}

TEST(Plans, ChooseWinogradTilesWhateverRanBefore) {
  const auto context = open_device({.threads = 1})->make_context();
  const Array weights = filled({128, 3, 3, 128});
  const auto kernel_at = [&](int64_t side) {
    ir::Graph graph;
    const ir::ValueId x = graph.add_input({DType::f32, {1, side, side, 128}}, "x");
    graph.outputs.push_back({"y", add_conv(graph, x, weights, {three_by_three()})});
    return kernels_of(*context->compile(graph))[0];
  };
  EXPECT_EQ(kernel_at(2), "direct");
  EXPECT_EQ(kernel_at(7), "winograd_2x2");
  EXPECT_EQ(kernel_at(56), "winograd_4x4");
  EXPECT_EQ(kernel_at(7), "winograd_2x2");
  EXPECT_EQ(kernel_at(2), "direct");
}

std::unique_ptr<plan::Program> compile_layer(plan::Context& context, const Shape& x, const Shape& weights,
                                             const ir::Conv& op) {
  ir::Graph graph;
  graph.outputs.push_back({"y", add_conv(graph, graph.add_input({DType::f32, x}, "x"), filled(weights), op)});
  return context.compile(graph);
}

TEST(Plans, TakeWinogradForStridesDilationsAndOtherWindows) {
  const auto context = open_device({.threads = 1})->make_context();
  const auto kernel = [&](int64_t side, const ir::Window& window) {
    return kernels_of(*compile_layer(*context, {1, side, side, 128},
                                     {128, window.size[0], window.size[1], 128}, {window}))[0];
  };
  const ir::Window strided{{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}};
  EXPECT_EQ(kernel(64, strided), "winograd_4x4");
  EXPECT_EQ(kernel(6, strided), "direct");
  EXPECT_EQ(kernel(64, {{3, 3}, {1, 1}, {4, 4}, {4, 4}, {4, 4}}), "winograd_4x4");
  EXPECT_EQ(kernel(32, {{1, 7}, {1, 1}, {1, 1}, {0, 3}, {0, 3}}), "winograd_1x4");
}

TEST(Plans, GatherFramesInWinogradsTransform) {
  ir::Graph graph;
  const ir::ValueId x =
      add(graph, ir::Frames{{3, 1, 1, 1}, 4}, {graph.add_input({DType::f32, {1, 4, 16, 16, 32}}, "x")});
  graph.outputs.push_back({"y", add_conv(graph, x, filled({32, 3, 3, 96}), {three_by_three()})});
  EXPECT_EQ(kernels_of(*open_device({.threads = 1})->make_context()->compile(graph)),
            Names{"frames_winograd_4x4"});
}

// Long vectors take Strassen's method only for larger layers.
std::unique_ptr<plan::Context> context_with_short_vectors() {
  setenv("DARTER_CPU_ISA", "avx2", 1);
  auto context = open_device({.threads = 1})->make_context();
  unsetenv("DARTER_CPU_ISA");
  return context;
}

TEST(Plans, KeepStrassensMethodFromRowsThatAreDifferentImages) {
  const auto context = context_with_short_vectors();
  const auto kernel = [&](const std::vector<int>& order) {
    ir::Graph graph;
    ir::ValueId x = add(graph, ir::Transpose{order}, {graph.add_input({DType::f32, {64, 50, 512}}, "x")});
    x = add(graph, ir::Map{{{ir::Fn::log}}}, {x});
    graph.outputs.push_back({"y", add_conv(graph, x, filled({512, 1, 1, 512}), {})});
    return kernels_of(*context->compile(graph)).back();
  };
  EXPECT_EQ(kernel({0, 1, 2}), "strassen");
  EXPECT_EQ(kernel({1, 0, 2}), "pointwise");
}

TEST(Plans, KeepANanWithinItsImageInStrassensMethod) {
  const auto context = context_with_short_vectors();
  constexpr int64_t kRows = 131, kWidth = 512;
  const auto program = compile_layer(*context, {2, kRows, kWidth}, {kWidth, 1, 1, kWidth}, {});
  ASSERT_EQ(kernels_of(*program), Names{"strassen"});
  const Array x = filled({2, kRows, kWidth}), y = filled({2, kRows, kWidth});
  std::ranges::fill(x.values<float>().first(kRows * kWidth), NAN);
  const void* inputs[] = {x.data()};
  void* outputs[] = {y.data()};
  program->run(inputs, outputs);
  for (const float value : y.values<float>().last(kRows * kWidth))
    ASSERT_NEAR(value, 1 + kWidth * 1e-4, 1e-5);
}

}  // namespace
}  // namespace darter::cpu
