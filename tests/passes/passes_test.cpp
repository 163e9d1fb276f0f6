#include "passes/passes.h"

#include <gtest/gtest.h>

#include <algorithm>

#include <cmath>

#include "network.h"
#include "ref/evaluate.h"

namespace darter::test {
namespace {

using ir::Fn;

// Optimises the network, and checks that it still computes the same.
ir::Graph optimised(const Network& net, bool whole_vectors = false) {
  Memo memo;
  ir::Graph graph = passes::optimise(net.graph(), memo, {}, whole_vectors);
  passes::drop_unread_rows(graph);
  ir::verify(graph);
  const std::vector<Array> expected = ref::evaluate(net.graph(), net.inputs);
  const std::vector<Array> actual = ref::evaluate(graph, net.inputs);
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_EQ(actual[i].dtype(), expected[i].dtype());
    EXPECT_EQ(actual[i].shape(), expected[i].shape());
    const std::vector<float> got = actual[i].floats();
    const std::vector<float> want = expected[i].floats();
    int wrong = 0;
    for (size_t j = 0; j < want.size(); ++j)
      wrong += std::abs(got[j] - want[j]) <= 1e-4F * (1 + std::abs(want[j])) ? 0 : 1;
    EXPECT_EQ(wrong, 0) << to_string(net.graph()) << "became\n" << to_string(graph);
  }
  return graph;
}

// The primitives in order, without the Reshapes, which cost nothing.
std::string outline(const ir::Graph& graph) {
  std::string result;
  for (const ir::Node& node : graph.nodes) {
    if (!node.as<ir::Reshape>()) result += (result.empty() ? "" : " ") + std::string(name_of(node.op));
  }
  return result;
}

struct Example {
  const char* name;
  ValueId (*build)(Network& net, ValueId x);  // x is [2, 16, 4, 6], straight from a convolution.
  const char* outline;                        // Between that convolution's input and a last one.
};

ValueId tokens(Network& net, ValueId x) { return net.transpose(net.reshape(x, {2, 16, 24}), {0, 2, 1}); }
ValueId image(Network& net, ValueId x) { return net.reshape(net.transpose(x, {0, 2, 1}), {2, 16, 4, 6}); }

ValueId rotated(Network& net, ValueId x, ValueId turned) {
  return net.map(Fn::add, {net.map(Fn::mul, {x, net.weights({24, 16})}),
                           net.map(Fn::mul, {turned, net.weights({24, 16})})});
}

const Example kExamples[] = {
    {"residual block",
     [](Network& net, ValueId x) {
       const ValueId y = net.conv(net.map(Fn::relu, {net.batch_norm(net.conv(x, 8))}), 16, 3);
       return net.map(Fn::relu, {net.map(Fn::add, {x, net.batch_norm(y)})});
     },
     "Conv Conv Conv"},
    {"factors after a Relu",
     [](Network& net, ValueId x) {
       const auto scaled = [&](float low) {
         return net.map(Fn::mul, {net.map(Fn::relu, {net.conv(x, 16, 3)}), net.weights({16, 1, 1}, low, 2)});
       };
       return net.concat({scaled(0.1F), scaled(-2)}, 1);
     },
     "Conv Conv Conv Map Concat"},
    {"numbers added after a Relu and a Clip",
     [](Network& net, ValueId x) {
       const ValueId sum = net.map(Fn::relu, {net.map(Fn::add, {x, net.conv(x, 16, 3)})});
       const ValueId clipped = net.map(Fn::clip, {net.conv(net.with(Fn::add, sum, -0.3F), 16, 3)}, -1, 0.5F);
       return net.with(Fn::add, clipped, 0.7F);
     },
     "Conv Conv Conv"},
    {"an epsilon added after a Relu",
     [](Network& net, ValueId x) { return net.with(Fn::add, net.map(Fn::relu, {x}), 1e-9F); }, "Conv Map"},
    {"a number added after a Relu and a sum",
     [](Network& net, ValueId x) {
       return net.with(Fn::add, net.map(Fn::add, {x, net.map(Fn::relu, {net.conv(x, 16, 3)})}), 0.7F);
     },
     "Conv Conv Map"},
    {"a linear layer on rows of [tokens, batch]",
     [](Network& net, ValueId x) {
       x = tokens(net, x);
       const ValueId rows = net.linear(net.reshape(net.transpose(x, {1, 0, 2}), {48, 16}), 16);
       const ValueId biased = net.reshape(net.map(Fn::add, {rows, net.weights({16})}), {24, 2, 16});
       return image(net, net.map(Fn::add, {net.transpose(biased, {1, 0, 2}), x}));
     },
     "Conv Conv"},
    {"parallel branches",
     [](Network& net, ValueId x) {
       const ValueId narrow = net.map(Fn::add, {net.batch_norm(x), net.batch_norm(net.conv(x, 16))});
       const ValueId mixed = net.map(Fn::add, {narrow, net.batch_norm(net.conv(x, 16, 3))});
       const ValueId change = net.map(Fn::sub, {mixed, net.batch_norm(x)});
       return net.map(Fn::relu, {net.map(Fn::add, {x, net.map(Fn::mul, {net.weights({16, 1, 1}), change})})});
     },
     "Conv Conv"},
    {"unit vectors",
     [](Network& net, ValueId x) {
       const ValueId squares = net.add(ir::Reduce{ir::Reduce::Kind::sum, 1, 1}, {net.map(Fn::square, {x})});
       return net.map(Fn::div, {x, net.with(Fn::max, net.map(Fn::sqrt, {squares}), 1e-12F)});
     },
     "Conv Norm"},
    {"residual after SiLU",
     [](Network& net, ValueId x) {
       const ValueId y = net.conv(x, 16, 3);
       return net.map(Fn::add, {x, net.map(Fn::mul, {y, net.map(Fn::sigmoid, {y})})});
     },
     "Conv Conv"},
    {"HardSwish",
     [](Network& net, ValueId x) {
       return net.map(Fn::mul, {x, net.with(Fn::div, net.map(Fn::clip, {net.with(Fn::add, x, 3)}, 0, 6), 6)});
     },
     "Conv"},
    {"GELU by tanh",
     [](Network& net, ValueId x) {
       const ValueId cubic = net.map(Fn::add, {x, net.with(Fn::mul, net.with(Fn::pow, x, 3), 0.044715F)});
       const ValueId gate = net.with(Fn::add, net.map(Fn::tanh, {net.with(Fn::mul, cubic, 0.7978846F)}), 1);
       return net.map(Fn::mul, {net.with(Fn::mul, x, 0.5F), gate});
     },
     "Conv"},
    {"ReLU6 by max and min",
     [](Network& net, ValueId x) { return net.with(Fn::min, net.with(Fn::max, x, 0), 6); }, "Conv"},
    {"squeeze and excite",
     [](Network& net, ValueId x) {
       const ValueId gate = net.linear(net.reshape(net.mean(x, 2, 3), {2, 16}), 16);
       return net.map(Fn::mul, {x, net.map(Fn::sigmoid, {net.reshape(gate, {2, 16, 1, 1})})});
     },
     "Conv Reduce Conv Map"},
    {"channel shuffle and split",
     [](Network& net, ValueId x) {
       const ValueId y =
           net.reshape(net.transpose(net.reshape(x, {2, 2, 8, 4, 6}), {0, 2, 1, 3, 4}), {2, 16, 4, 6});
       return net.concat({net.slice(y, 1, 0, 8), net.conv(net.slice(y, 1, 8, 8), 8)}, 1);
     },
     "Conv Slice Slice Conv Concat"},
    {"pixel shuffle",
     [](Network& net, ValueId x) {
       return net.reshape(net.transpose(net.reshape(x, {2, 4, 2, 2, 4, 6}), {0, 1, 4, 2, 5, 3}),
                          {2, 4, 8, 12});
     },
     "Conv Transpose"},
    {"pixel shuffle of whole rows",
     [](Network& net, ValueId x) {
       const ValueId parts = net.reshape(net.conv(x, 32), {2, 8, 2, 2, 4, 6});
       return net.reshape(net.transpose(parts, {0, 1, 4, 2, 5, 3}), {2, 8, 8, 12});
     },
     "Conv Conv Transpose"},
    {"shifted and padded windows",
     [](Network& net, ValueId x) {
       const auto rolled = [&](ValueId y, int axis, int64_t by) {
         return net.concat({net.slice(y, axis, by, net.shape(y)[axis] - by), net.slice(y, axis, 0, by)},
                           axis);
       };
       const auto swapped = [&](ValueId y, const Shape& parts, const Shape& shape) {
         return net.reshape(net.transpose(net.reshape(y, parts), {0, 1, 3, 2, 4, 5}), shape);
       };
       x = net.transpose(x, {0, 2, 3, 1});
       ValueId y = rolled(rolled(net.pad(net.layer_norm(x, 3), 1, 0, 2), 1, 1), 2, 1);
       y = net.linear(swapped(y, {2, 2, 3, 2, 3, 16}, {8, 9, 16}), 16);
       y = rolled(rolled(swapped(y, {2, 2, 2, 3, 3, 16}, {2, 6, 6, 16}), 1, 5), 2, 5);
       return net.transpose(net.map(Fn::add, {x, net.slice(y, 1, 0, 4)}), {0, 3, 1, 2});
     },
     "Conv Norm Gather Conv Gather Map"},
    {"mirrored borders",
     [](Network& net, ValueId x) {
       const auto take = [&](ValueId y, const Shape& rows, const std::vector<int32_t>& indices) {
         const ValueId list = net.constant(Array::of({1, std::ssize(indices)}, indices));
         return net.add(ir::Gather{},
                        {net.reshape(y, rows), net.broadcast(list, {rows[0], std::ssize(indices)})});
       };
       x = take(net.transpose(x, {0, 2, 3, 1}), {2, 4, 96}, {1, 0, 1, 2, 3, -2});
       x = take(x, {12, 6, 16}, {1, 0, 1, 2, 3, 4, 5, 4});
       return net.transpose(net.reshape(x, {2, 6, 8, 16}), {0, 3, 1, 2});
     },
     "Conv Gather"},
    {"response norm",
     [](Network& net, ValueId x) {
       const ValueId gated =
           net.map(Fn::mul, {net.weights({16, 1, 1}), net.map(Fn::mul, {x, net.mean(x, 2, 3)})});
       return net.conv(net.map(Fn::add, {x, net.map(Fn::add, {gated, net.weights({16, 1, 1})})}), 8);
     },
     "Conv Reduce Map Map Conv"},
    {"BatchNorm before a pointwise convolution",
     [](Network& net, ValueId x) {
       return net.map(Fn::add, {x, net.conv(net.batch_norm(x), 16)});
     },
     "Conv Conv"},
    {"average pool before a pointwise convolution",
     [](Network& net, ValueId x) {
       const ValueId sums =
           net.on_image(ir::Pool{ir::Pool::Kind::sum, {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}}, x);
       return net.map(Fn::relu, {net.conv(net.with(Fn::mul, sums, 1.0F / 9), 8)});
     },
     "Conv Conv Conv"},
    {"upsampling before a pointwise convolution",
     [](Network& net, ValueId x) {
       const ValueId taps = net.constant(Array::of<int32_t>({6, 2}, {0, 0, 0, 1, 1, 2, 2, 2, 2, 3, 3, 3}));
       const ValueId weights = net.broadcast(net.constant(Array::of<float>({2}, {0.25F, 0.75F})), {6, 2});
       return net.conv(net.on_image(ir::Resize{}, x, {taps, weights, taps, weights}), 8);
     },
     "Conv Conv Resize"},
    {"rotation of halves",
     [](Network& net, ValueId x) {
       x = tokens(net, x);
       return image(
           net, rotated(net, x,
                        net.concat({net.map(Fn::neg, {net.slice(x, 2, 8, 8)}), net.slice(x, 2, 0, 8)}, 2)));
     },
     "Conv Slice Map"},
    {"rotation of neighbours",
     [](Network& net, ValueId x) {
       x = tokens(net, x);
       const ValueId odd = net.reshape(net.map(Fn::neg, {net.slice(x, 2, 1, 8, 2)}), {2, 24, 8, 1});
       const ValueId even = net.reshape(net.slice(x, 2, 0, 8, 2), {2, 24, 8, 1});
       return image(net, rotated(net, x, net.reshape(net.concat({odd, even}, 3), {2, 24, 16})));
     },
     "Conv Slice Map"},
    {"zero padding", [](Network& net, ValueId x) { return net.pad(net.pad(x, 2, 0, 1), 3, 2, 1); }, "Conv"},
    {"other padding", [](Network& net, ValueId x) { return net.pad(x, 2, 0, 1, 1); }, "Conv Concat"},
    {"channels-first LayerNorm", [](Network& net, ValueId x) { return net.layer_norm(x, 1); }, "Conv Norm"},
    {"BatchNorm before a convolution",
     [](Network& net, ValueId x) {
       return net.map(Fn::relu, {net.batch_norm(net.concat({x, x}, 1))});
     },
     "Conv Concat Map"},
    {"transformer",
     [](Network& net, ValueId x) {
       x = tokens(net, x);
       x = net.map(Fn::add, {x, net.linear(net.attention(net.layer_norm(x, 2), 2, false), 16)});
       return image(net, net.map(Fn::add, {x, net.linear(net.gelu(net.linear(x, 32)), 16)}));
     },
     "Conv Norm Conv Slice Slice Slice Attention Conv Conv Conv"},
    {"attention with its channels first",
     [](Network& net, ValueId x) {
       const ValueId heads = net.reshape(x, {2, 2, 8, 24});
       const ValueId queries = net.transpose(net.slice(heads, 2, 0, 2), {0, 1, 3, 2});
       const ValueId scores = net.add(ir::MatMul{}, {queries, net.slice(heads, 2, 2, 2)});
       const ValueId weights = net.add(ir::Softmax{3}, {net.with(Fn::mul, scores, 0.7F)});
       const ValueId y =
           net.add(ir::MatMul{}, {net.slice(heads, 2, 4, 4), net.transpose(weights, {0, 1, 3, 2})});
       return net.reshape(y, {2, 8, 4, 6});
     },
     "Conv Slice Slice Slice Attention"},
    {"upsampling into a Concat",
     [](Network& net, ValueId x) {
       const auto table = [&](const std::vector<int32_t>& indices) {
         return net.constant(Array::of({static_cast<int64_t>(indices.size()), 1}, indices));
       };
       const auto ones = [&](int64_t count) { return net.constant(Array::full(DType::f32, {count, 1}, 1)); };
       const ValueId larger =
           net.on_image(ir::Resize{}, net.conv(x, 12, 3, 2),
                        {table({0, 0, 1, 1}), ones(4), table({0, 0, 1, 1, 2, 2}), ones(6)});
       return net.map(Fn::relu, {net.batch_norm(net.conv(net.concat({larger, x}, 1), 8))});
     },
     "Conv Conv Conv Resize Conv"},
    {"attention with a mask for each window",
     [](Network& net, ValueId x) {
       const ValueId windows = net.reshape(x, {8, 2, 6, 8});
       ValueId scores = net.add(ir::MatMul{}, {windows, net.transpose(windows, {0, 1, 3, 2})});
       scores = net.map(Fn::add, {scores, net.weights({1, 2, 6, 6})});
       scores = net.map(Fn::add, {net.reshape(scores, {2, 4, 2, 6, 6}), net.weights({1, 4, 1, 6, 6})});
       const ValueId weights = net.add(ir::Softmax{3}, {net.reshape(scores, {8, 2, 6, 6})});
       return net.reshape(net.add(ir::MatMul{}, {weights, windows}), {2, 16, 4, 6});
     },
     "Conv Transpose Attention Transpose Transpose"},
    {"attention with a temperature for each head",
     [](Network& net, ValueId x) {
       const ValueId heads = net.transpose(net.reshape(tokens(net, x), {2, 24, 2, 8}), {0, 2, 1, 3});
       ValueId scores = net.add(ir::MatMul{}, {heads, net.transpose(heads, {0, 1, 3, 2})});
       scores = net.map(Fn::mul, {net.with(Fn::mul, scores, 0.5F), net.weights({2, 1, 1})});
       const ValueId weights =
           net.add(ir::Softmax{3}, {net.map(Fn::add, {scores, net.weights({2, 24, 24})})});
       const ValueId y = net.transpose(net.add(ir::MatMul{}, {weights, heads}), {0, 2, 1, 3});
       return image(net, net.reshape(y, {2, 24, 16}));
     },
     "Conv Map Attention"},
    {"masked attention of rank 3",
     [](Network& net, ValueId x) {
       return image(net, net.attention(tokens(net, x), 2, true, net.weights({2, 1, 1, 24})));
     },
     "Conv Conv Slice Slice Slice Attention"},
};

TEST(Optimise, LeavesOnlyTheNodesThatAreNeeded) {
  for (const Example& example : kExamples) {
    SCOPED_TRACE(example.name);
    Network net;
    const ValueId x = net.conv(net.transpose(net.input({2, 4, 6, 5}), {0, 3, 1, 2}), 16, 3);
    net.output(net.transpose(net.conv(example.build(net, x), 5, 3), {0, 2, 3, 1}));
    const ir::Graph graph = optimised(net);
    EXPECT_EQ(outline(graph), std::string(example.outline) + " Conv");
    EXPECT_TRUE(graph.near_misses.empty());
  }
}

TEST(Optimise, KeepsTheResultsOfRandomGraphs) {
  const char* count = std::getenv("DARTER_TEST_GRAPHS");
  for (int seed = 0; seed < (count != nullptr ? std::stoi(count) : 1000) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Network net(seed);
    grow_at_random(net, 2 + seed % 14);
    optimised(net, true);
    ir::Graph graph = optimised(net);
    passes::assign_precision(graph, Precision::f16, {});
    ir::verify(graph);
    for (const ir::Port& output : graph.outputs) EXPECT_EQ(graph.dtype(output.value), DType::f32);
  }
}

TEST(Optimise, PadsChannelsToWholeVectorsBetweenConvolutions) {
  for (int seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Network net(seed);
    grow_ragged(net, 1 + seed % 2, 1 + seed % 9);
    const ir::Graph graph = optimised(net, true);
    for (const ir::Node& node : graph.nodes) {
      if (!node.as<ir::Conv>()) continue;
      EXPECT_EQ(graph.shape(node.inputs[0]).back() % 8, 0) << to_string(graph);
      EXPECT_EQ(graph.shape(node.outputs[0]).back() % 8, 0);
    }
  }
}

// As in MobileViTv2's attention, where only the last part leads to another Conv.
TEST(Optimise, PadsASplitProjectionWithoutGathering) {
  for (const bool is_output : {false, true}) {
    Network net;
    const ValueId y = net.conv(net.transpose(net.input({2, 4, 6, 8}), {0, 3, 1, 2}), 33);
    const ValueId scores = net.add(ir::Softmax{3}, {net.slice(y, 1, 0, 1)});
    const ValueId context = net.add(ir::Reduce{ir::Reduce::Kind::sum, 3, 3},
                                    {net.map(Fn::mul, {net.slice(y, 1, 1, 16), scores})});
    net.output(net.conv(net.map(Fn::mul, {net.map(Fn::relu, {net.slice(y, 1, 17, 16)}), context}), 8));
    if (is_output) net.output(y);
    const ir::Graph graph = optimised(net, true);
    // A result that is read whole gets no gaps, so its last part must be moved to the start of a vector.
    for (const ir::Node& node : graph.nodes) {
      if (!node.as<ir::Gather>()) continue;
      EXPECT_TRUE(is_output && graph.shape(node.outputs[0])[1] == 16) << to_string(graph);
    }
  }
}

TEST(Optimise, FinishesOnlyTheTokensThatAreRead) {
  const auto largest_after_attention = [](bool gives_all_too) {
    Network net;
    ValueId x = net.linear(net.input({2, 24, 5}), 16);
    x = net.map(Fn::add, {x, net.attention(net.layer_norm(x, 2), 2, false, net.weights({1, 2, 24, 24}))});
    x = net.map(Fn::add, {x, net.linear(net.gelu(net.linear(net.layer_norm(x, 2), 32)), 16)});
    x = net.map(Fn::exp, {net.map(Fn::mul, {net.layer_norm(x, 2), net.weights({24, 1})})});
    net.output(net.add(ir::Slice{{0, 3, 0}, {1, 1, 1}, {2, 2, 16}}, {x}));
    if (gives_all_too) net.output(x);
    const ir::Graph graph = optimised(net);
    const auto attention =
        std::ranges::find_if(graph.nodes, [](const ir::Node& node) { return node.as<ir::Attention>(); });
    int64_t tokens = 0;
    for (const ir::Node& node : std::span(attention, graph.nodes.end()))
      tokens = std::max(tokens, graph.shape(node.outputs[0])[1]);
    return tokens;
  };
  EXPECT_EQ(largest_after_attention(false), 2);
  EXPECT_EQ(largest_after_attention(true), 24);
}

TEST(Optimise, MovesNoOtherFactorsOfTheScoresToTheQueries) {
  const std::pair<Shape, bool> cases[] = {{{2, 1, 1}, true}, {{2, 1, 8}, false}, {{2, 8, 1}, false}};
  for (const auto& [factors, follows_bias] : cases) {
    Network net;
    const ValueId x = net.input({3, 2, 8, 8});
    ValueId scores = net.add(ir::MatMul{}, {x, net.transpose(x, {0, 1, 3, 2})});
    if (follows_bias) scores = net.map(Fn::add, {scores, net.weights({2, 8, 8})});
    scores = net.map(Fn::mul, {scores, net.weights(factors)});
    net.output(net.add(ir::MatMul{}, {net.add(ir::Softmax{3}, {scores}), x}));
    EXPECT_EQ(optimised(net).near_misses.size(), 1);
  }
}

TEST(Optimise, TakesAGraphOfScalars) {
  Network net;
  net.output(net.map(Fn::neg, {net.input({})}));
  EXPECT_EQ(optimised(net).nodes.size(), 1);
}

TEST(Optimise, TurnsAPatchEmbeddingIntoALinearLayer) {
  Network net;
  net.output(net.conv(net.input({1, 3, 9, 8}), 8, 4, 4));
  for (const ir::Node& node : optimised(net).nodes) {
    EXPECT_TRUE(!node.as<ir::Conv>() || node.as<ir::Conv>()->window.is_pointwise());
  }
}

TEST(Optimise, GivesEachColumnOfAFewFiltersItsOwn) {
  Network net;
  net.output(net.conv(net.input({1, 24, 127, 131}), 2, 5));
  for (const ir::Node& node : optimised(net).nodes) {
    EXPECT_TRUE(!node.as<ir::Conv>() || node.as<ir::Conv>()->window.size == (std::array{5, 1}));
  }
}

TEST(Optimise, SaysWhyAPatternDidNotMatch) {
  Network net;
  net.set_origins({"act"});
  net.output(net.gelu(net.input({8}), 2));
  EXPECT_EQ(optimised(net).near_misses,
            std::vector<std::string>{"GELU at act: it has 0.5 where the formula has 0.707107"});
}

TEST(Optimise, MergesOriginsWithTheConvolutionFirst) {
  Network net;
  net.set_origins({"conv"});
  ValueId x = net.conv(net.input({1, 8, 4, 4}), 8, 3);
  net.set_origins({"norm"});
  x = net.batch_norm(x);
  net.set_origins({"relu"});
  net.output(net.map(Fn::relu, {x}));
  const ir::Graph graph = optimised(net);
  const auto conv = std::find_if(graph.nodes.begin(), graph.nodes.end(),
                                 [](const ir::Node& node) { return node.as<ir::Conv>() != nullptr; });
  EXPECT_EQ(conv->origins, (std::vector<std::string>{"conv", "norm", "relu"}));
}

TEST(Optimise, KeepsTheTypesOfOutputs) {
  Network net;
  net.inputs = {net.random({4}).to(DType::f16)};
  const ValueId x = net.cast(net.graph().add_input({DType::f16, {4}}, "x"), DType::f32);
  net.output(x);
  net.output(net.cast(net.map(Fn::exp, {x}), DType::f16));
  net.output(net.with(Fn::add, net.cast(net.with(Fn::mul, x, 9), DType::i32), 0.5F));
  EXPECT_EQ(outline(optimised(net)), "Map Map Map Map");
}

// The output type of each computing node, and a star on those that multiply in f32.
std::string precisions(const Network& net, const std::vector<std::string>& keep_f32 = {}) {
  ir::Graph graph = optimised(net);
  passes::assign_precision(graph, Precision::f16, keep_f32);
  std::string result;
  for (const ir::Node& node : graph.nodes) {
    if (node.op.index() <= ir::Op(ir::Broadcast{}).index()) continue;
    result += std::string(name_of(node.op)) + (node.precision == Precision::f32 ? "*:" : ":") +
              std::string(name_of(graph.dtype(node.outputs[0]))) + " ";
  }
  return result;
}

TEST(AssignPrecision, KeepsTheArithmeticOfBoxesInF32) {
  Network net;
  const ValueId bins = net.reshape(net.conv(net.conv(net.input({1, 8, 4, 4}), 8), 64), {1, 4, 16, 16});
  const ValueId distances = net.conv(net.add(ir::Softmax{1}, {net.transpose(bins, {0, 2, 1, 3})}), 1);
  net.output(net.map(Fn::add, {distances, net.weights({4, 16})}));
  EXPECT_EQ(precisions(net), "Conv:f16 Conv:f16 Softmax:f32 Conv*:f32 Map:f32 ");
}

TEST(AssignPrecision, KeepsStatisticsAndMasksInF32) {
  Network net;
  const ValueId x = net.linear(net.input({4, 8}), 8);
  const ValueId squares = net.add(ir::Reduce{ir::Reduce::Kind::sum, 1, 1}, {net.map(Fn::square, {x})});
  const ValueId unit = net.map(Fn::div, {x, net.map(Fn::sqrt, {squares})});
  const ValueId masked =
      net.map(Fn::add, {net.mean(unit, 0, 0), net.constant(Array::of<float>({2, 1}, {0, -1e5}))});
  net.output(net.linear(net.add(ir::Softmax{0}, {masked}), 8));
  EXPECT_EQ(precisions(net),
            "Conv:f16 Map:f32 Reduce:f32 Map:f32 Map:f16 Reduce:f16 Map:f32 Softmax:f16 Conv:f32 ");
}

TEST(AssignPrecision, KeepsLinearAttentionInRange) {
  Network net;
  const ValueId x = net.linear(net.input({64, 8}), 8);
  const ValueId sums = net.add(ir::MatMul{}, {net.transpose(x, {1, 0}), x});
  const ValueId y = net.add(ir::MatMul{}, {x, sums});
  net.output(net.linear(net.map(Fn::div, {y, net.with(Fn::add, net.slice(y, 1, 0, 1), 1e3F)}), 8));
  EXPECT_EQ(precisions(net), "Conv:f32 MatMul:f32 MatMul:f32 Map:f32 Map:f16 Conv:f32 ");
}

TEST(AssignPrecision, KeepsANamedNodeAndItsOperandsInF32) {
  Network net;
  ValueId x = net.input({4, 8});
  for (const char* name : {"a", "b", "c", "d", "e"}) {
    net.set_origins({name});
    x = net.linear(x, 8);
  }
  net.output(x);
  EXPECT_EQ(precisions(net, {"c"}), "Conv:f16 Conv:f32 Conv*:f32 Conv:f16 Conv:f32 ");
}

}  // namespace
}  // namespace darter::test
