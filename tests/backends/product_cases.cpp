// MatMul, Attention and Recurrent, and the tiles of the portable tensor-core Conv.
#include <limits>

#include "base/format.h"
#include "case.h"

namespace darter::test {
namespace {

using ir::ValueId;

Case matmul(const std::string& name, const Shape& a, const Shape& b, std::vector<std::string> variants = {}) {
  return {"matmul_" + name,
          [=](Maker& m) {
            m.output(m.add(ir::MatMul{}, {m.input(a), m.input(b)}));
          },
          std::move(variants)};
}

// Each operand and the result in both orientations.
Case turned(int64_t products, int64_t rows, int64_t depth, int64_t columns, const std::string& kernel) {
  const auto build = [=](Maker& m) {
    const auto turn = [&](ValueId id) { return m.add(ir::Transpose{{0, 2, 1}}, {id}); };
    const ValueId a[] = {m.input({products, rows, depth}), turn(m.input({products, depth, rows}))};
    const ValueId b[] = {m.input({products, depth, columns}), turn(m.input({products, columns, depth}))};
    for (int i = 0; i < 4; ++i) {
      const ValueId y = m.add(ir::MatMul{}, {a[i / 2], b[i % 2]});
      m.output(i % 3 == 0 ? turn(y) : y);
    }
  };
  return {text("matmul_turned_{}x{}x{}", rows, depth, columns), build, {kernel}};
}

void matmul_of_views(Maker& m) {
  const ValueId a = m.add(ir::Transpose{{0, 2, 1, 3}}, {m.input({2, 50, 3, 32})});
  const ValueId b = m.add(ir::Transpose{{0, 2, 3, 1}}, {m.input({2, 45, 3, 32})});
  m.output(m.add(ir::Transpose{{0, 2, 1, 3}}, {m.add(ir::MatMul{}, {a, b})}));
  const ValueId transposed = m.add(ir::Transpose{{0, 1, 3, 2}}, {a});
  m.output(m.wide(m.add(ir::MatMul{}, {transposed, m.constant(m.random({1, 3, 50, 40}))})));
}

// Attention among channels: the tokens are the depth of the first product, and the columns of the second.
Case among_channels(int64_t tokens, int64_t depth) {
  const auto build = [=](Maker& m) {
    const auto heads = [&] { return m.add(ir::Transpose{{0, 2, 3, 1}}, {m.input({2, tokens, 3, depth})}); };
    const ValueId q = heads(), k = m.add(ir::Transpose{{0, 1, 3, 2}}, {heads()});
    const ValueId scores = m.wide(m.add(ir::MatMul{}, {q, k}));
    m.output(m.add(ir::Transpose{{0, 3, 1, 2}}, {m.add(ir::MatMul{}, {scores, heads()})}));
  };
  return {text("matmul_among_{}_channels", depth), build, {}, 3};
}

struct Heads {
  int64_t batch, queries, keys, heads, depth, value_depth;
};

// The weights are rounded before they meet the values, and then the result is.
Case attention(const std::string& name, const Heads& size, const Shape& bias = {}, float bias_limit = 2) {
  const auto build = [=](Maker& m) {
    std::vector operands{m.input({size.batch, size.queries, size.heads, size.depth}),
                         m.input({size.batch, size.keys, size.heads, size.depth}),
                         m.input({size.batch, size.keys, size.heads, size.value_depth})};
    if (!bias.empty()) operands.push_back(m.input(bias, -bias_limit, bias_limit));
    m.output(m.add(ir::Attention{0.6F}, operands));
    if (bias.empty()) return;
    operands.back() = m.constant(m.random(bias, -bias_limit, bias_limit));
    m.output(m.add(ir::Attention{0.6F}, operands));
  };
  Case result{.name = "attention_" + name, .build = build, .roundings = 2};
  const int64_t depth = std::max(size.depth, size.value_depth);
  for (const char* variant : {"x64", "x32_split4", "x64_split4", "x64_split2"}) {
    if (depth <= 64)
      result.cuda_variants.push_back(std::string(depth <= 32 ? "flash_32" : "flash_64") + variant);
  }
  if (size.value_depth == 64 && bias.empty()) result.cuda_variants.emplace_back("flash_64x224");
  if (depth <= 128 && depth % 8 == 0 && bias.empty()) result.cuda_variants.emplace_back("hopper_attention");
  return result;
}

// Scores that keep rising along the keys, so that the running peak must follow them.
void rising_scores(Maker& m) {
  constexpr int64_t kKeys = 700, kDepth = 16;
  const Array keys = m.random({1, kKeys, 1, kDepth});
  for (int64_t key = 0; key < kKeys; ++key) {
    const int64_t level = key / 8;
    keys.values<float>()[key * kDepth] = static_cast<float>(level);
  }
  const ValueId k = m.input(keys.to(m.graph.dtype(m.input({1}))));
  for (const int64_t queries : {100, 9000})
    m.output(
        m.add(ir::Attention{0.6F}, {m.input({1, queries, 1, kDepth}), k, m.input({1, kKeys, 1, kDepth})}));
}

// Slices of one projection, and a mask that hides whole tiles of keys from the later queries.
void masked_attention(Maker& m) {
  constexpr int64_t kTokens = 150;
  const ValueId packed = m.input({2, kTokens, 6, 32});
  std::vector<ValueId> operands;
  for (const int64_t head : {0, 2, 4}) {
    operands.push_back(m.add(ir::Slice{{0, 0, head, 0}, {1, 1, 1, 1}, {2, kTokens, 2, 32}}, {packed}));
  }
  const Array mask(DType::f32, {1, 1, kTokens, kTokens});
  for (int64_t i = 0; i < mask.size(); ++i) {
    mask.values<float>()[i] = i % kTokens < i / kTokens ? -std::numeric_limits<float>::infinity() : 0;
  }
  operands.push_back(m.constant(mask));
  m.output(m.add(ir::Attention{0.4F}, operands));
}

// Slices of one projection whose tokens are the outer axis. Each block takes several jobs in either
// direction.
template <int64_t kTokens, int64_t kBatch, int64_t kDepth>
void many_heads(Maker& m) {
  const ValueId packed = m.add(ir::Transpose{{1, 0, 2, 3}}, {m.input({kTokens, kBatch, 12, kDepth})});
  std::vector<ValueId> operands;
  for (const int64_t head : {0, 4, 8}) {
    operands.push_back(
        m.add(ir::Slice{{0, 0, head, 0}, {1, 1, 1, 1}, {kBatch, kTokens, 4, kDepth}}, {packed}));
  }
  operands[0] = m.add(ir::Attention{2}, operands);
  m.output(m.add(ir::Attention{1}, operands));
}

Case recurrent(const std::string& name, ir::Recurrent::Kind kind, int64_t hidden, int64_t batch = 5) {
  Case result{"recurrent_" + name, [=](Maker& m) {
                const bool lstm = kind == ir::Recurrent::Kind::lstm;
                const int64_t width = (lstm ? 4 : 3) * hidden;
                const std::vector operands{m.input(m.random({6, batch, width})),
                                           m.constant(m.random({width, hidden}, -0.2F, 0.2F)),
                                           m.input(m.random({batch, hidden})),
                                           m.input(m.random(lstm ? Shape{batch, hidden} : Shape{hidden}))};
                for (const ValueId state : m.add_all(ir::Recurrent{kind}, operands)) m.output(m.wide(state));
              }};
  result.cuda_variants = {"recurrent_sequences"};
  if (kind != ir::Recurrent::Kind::gru) result.cuda_variants = {"recurrent_steps", "hopper_recurrent"};
  return result;
}

const bool registered = add_cases({
    matmul("tiny", {3, 4}, {4, 3}),
    matmul("odd", {67, 131}, {131, 75}, {"mma_64x64"}),
    matmul("aligned", {136, 200}, {200, 160}, {"mma_128x128"}),
    matmul("vector", {1, 1031}, {1031, 9}),
    matmul("broadcast", {2, 1, 33, 40}, {1, 3, 40, 72}, {"mma_64x32"}),
    matmul("of_nothing", {5, 0}, {0, 7}),
    {"matmul_of_views", matmul_of_views},
    turned(140, 136, 24, 16, "mma_strided"),
    turned(3, 44, 52, 204, "mma_strided"),
    turned(2, 18, 610, 6, "mma_strided"),
    turned(70, 1, 33, 45, "mma_strided"),
    turned(2, 40, 3000, 24, "mma_strided_split"),
    turned(1, 7, 4099, 19, "mma_strided_split"),
    among_channels(196, 48),
    among_channels(1030, 12),
    among_channels(49, 17),
    attention("64", {2, 197, 197, 2, 64, 64}),
    attention("32_windows", {5, 49, 49, 3, 32, 32}, {1, 3, 49, 49}),
    attention("shifted_windows", {6, 49, 49, 3, 32, 32}, {3, 3, 49, 49}),
    attention("cross", {2, 17, 130, 2, 32, 64}, {2, 1, 1, 130}),
    attention("steep_bias", {1, 40, 300, 1, 64, 64}, {1, 1, 1, 300}, 40),
    attention("long", {1, 300, 333, 2, 48, 64}),
    attention("whole_stages", {1, 256, 128, 1, 64, 64}),
    attention("past_the_ring", {2, 513, 601, 1, 32, 24}),
    attention("80", {1, 70, 65, 2, 80, 80}),
    attention("128", {1, 130, 450, 2, 128, 128}),
    attention("36", {2, 70, 150, 3, 36, 36}),
    attention("30", {1, 33, 401, 2, 30, 26}, {1, 2, 33, 401}),
    attention("17", {2, 50, 67, 3, 17, 9}),
    attention("100", {1, 20, 70, 2, 100, 100}),
    attention("one_key", {1, 3, 1, 2, 8, 16}),
    attention("odd", {2, 9, 37, 3, 13, 141}, {2, 3, 9, 37}),
    {"attention_many_heads", many_heads<70, 137, 16>, {"hopper_attention"}, 4, true},
    {"attention_straddling_many_heads", many_heads<129, 51, 8>, {"hopper_attention"}, 4, true},
    {"attention_deep_and_many_heads", many_heads<66, 55, 72>, {"hopper_attention"}, 4, true},
    {"attention_rising_scores", rising_scores, {"hopper_attention"}, 2, true},
    {"attention_masked", masked_attention, {"flash_32x64", "flash_32x64_split4"}, 2},
    recurrent("lstm", ir::Recurrent::Kind::lstm, 37),
    recurrent("wide_lstm", ir::Recurrent::Kind::lstm, 256, 43),
    recurrent("wide_gru", ir::Recurrent::Kind::gru_linear_before_reset, 150, 1),
    recurrent("gru", ir::Recurrent::Kind::gru, 45),
    recurrent("gru_linear_before_reset", ir::Recurrent::Kind::gru_linear_before_reset, 16, 11),
});

}  // namespace
}  // namespace darter::test
