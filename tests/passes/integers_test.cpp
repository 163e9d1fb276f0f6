#include <gtest/gtest.h>

#include <algorithm>

#include "network.h"
#include "passes/passes.h"
#include "ref/evaluate.h"

namespace darter::test {
namespace {

constexpr ir::Grid kSigned{0x1p-7F, 128};

ValueId rounded(Network& net, ValueId x, float zero = kSigned.zero, int last_step = UINT8_MAX) {
  ValueId steps = net.add(ir::Map{{{.fn = ir::Fn::quantise, .a = kSigned.step, .b = zero}}, DType::u8}, {x});
  if (last_step < UINT8_MAX)
    steps = net.map(ir::Fn::min, {steps, net.constant(Array::full(DType::u8, {}, last_step))});
  return net.add(ir::Map{{{.fn = ir::Fn::dequantise, .a = kSigned.step, .b = zero}}}, {steps});
}

// Of the one layer in 8 bits, which copies its input. Its results must be within a step of the file's.
int zero_point_after(Network& net, ValueId x, float highest = 127 * kSigned.step) {
  const int64_t channels = net.shape(x).back();
  const Array filters = Array::full(DType::f32, {channels, 1, 1, channels}, 0);
  for (int64_t i = 0; i < channels; ++i) filters.values<float>()[i * channels + i] = 1;
  const auto table = [&](float value) { return net.broadcast(net.scalar(value), {channels}); };
  net.output(net.add(ir::Conv{}, {x, net.constant(filters), table(1), table(0)}));

  Memo memo;
  const ir::Graph graph =
      passes::optimise(net.graph(), memo, ir::IntegerLayers{.any = true, .grids_from_zero = true});
  const std::vector<float> expected = ref::evaluate(net.graph(), net.inputs)[0].floats();
  EXPECT_FLOAT_EQ(std::ranges::max(expected), highest) << "nothing reaches the end of the range";
  const std::vector<float> found = ref::evaluate(graph, net.inputs)[0].floats();
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_NEAR(found[i], expected[i], kSigned.step);
  const auto layer = std::ranges::find_if(graph.nodes, &ir::Node::is_conv_in_8_bits);
  const ir::Conv* conv = layer != graph.nodes.end() ? layer->as<ir::Conv>() : nullptr;
  return conv != nullptr && conv->integer ? conv->integer->x_zero : -1;
}

TEST(Integers, ASignedGridAfterAReluStartsAtZeroAndStillClamps) {
  Network net;
  const ValueId x = net.linear(net.input({64, 32}), 32);
  EXPECT_EQ(zero_point_after(net, rounded(net, net.map(ir::Fn::relu, {x}))), 0);
}

TEST(Integers, AGridThatIsSharedWithNegativeValuesStays) {
  Network net;
  const ValueId x = net.linear(net.input({64, 32}), 32);
  const ValueId both = net.concat({rounded(net, net.map(ir::Fn::relu, {x})), rounded(net, x)}, 1);
  EXPECT_EQ(zero_point_after(net, both), kSigned.zero);
}

TEST(Integers, SevenBitsBecomeEightOverTheSameRange) {
  Network net;
  const ValueId x = net.linear(net.input({64, 32}), 32);
  EXPECT_EQ(zero_point_after(net, rounded(net, x, 40, 127), 87 * kSigned.step), 80);
}

}  // namespace
}  // namespace darter::test
