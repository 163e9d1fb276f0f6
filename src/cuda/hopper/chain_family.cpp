// Finds chains of convolutions in the graph, and binds them to the chain kernel.
#include "base/format.h"
#include "cuda/choice/families.h"
#include "cuda/hopper/chain.h"
#include "cuda/hopper/gemm_arguments.h"

namespace darter::cuda {
namespace {

struct Chain {
  std::optional<GemmProblem> head;
  GemmProblem middle, tail;
  int head_source = -1;  // Which of the middle's sources is the head's result.
  int variant = 0;

  std::vector<const GemmProblem*> problems() const {
    if (head) return {&*head, &middle, &tail};
    return {&middle, &tail};
  }
};

class Finder {
 public:
  explicit Finder(const Start& start)
      : card_(start.card), layout_(start.layout), graph_(start.layout.graph), taken_(start.taken) {}

  std::optional<Chain> with_head(const GemmProblem& head) const {
    const ir::ValueId result = head.last().output().id();
    const int reader = layout_.sole_reader(result);
    if (head.terms.size() > 1 || head.residual >= 0 || !is_link(reader, head.last())) return {};
    Chain chain{head, problem_around(reader, head.last().index())};
    chain.head_source = chain.middle.terms[0].index() == reader ? 0 : 1;
    const int loaded_source = 1 - chain.head_source;
    if (chain.middle.last().residual() == result ||
        (chain.middle.terms.size() > 1 && chain.middle.terms[loaded_source].input().id() == result)) {
      return {};
    }
    return completed(chain);
  }

  std::optional<Chain> completed(Chain chain) const {
    const GemmTerm& middle = chain.middle.last();
    const int reader = next_pointwise(middle);
    if (!is_link(reader, middle)) return {};
    const GemmTerm tail(layout_, reader);
    chain.tail = GemmProblem::of(tail);
    for (const GemmProblem* problem : chain.problems()) {
      if (problem->last().op().groups > 1 || graph_.dtype(problem->last().output().id()) == DType::f32)
        return {};
    }

    if (chain.head && chain.head->epilogue_kind() != Epilogue::Kind::clamp) return {};
    const bool stores_middle = layout_.sole_reader(middle.output().id()) < 0;
    const int head_steps = chain.head ? ceil_div(chain.head->filters(), kStepChannels) : 0;
    for (; chain.variant < std::size(kChainVariants); ++chain.variant) {
      const ChainVariant& variant = kChainVariants[chain.variant];
      if (variant.head_steps == head_steps && variant.middle_steps() == chain.middle.steps() &&
          variant.tail_columns >= chain.tail.filters() && variant.is_mlp() != stores_middle &&
          variant.middle_finish() == chain.middle.epilogue_kind() &&
          variant.tail_finish() == chain.tail.epilogue_kind()) {
        return chain;
      }
    }
    return {};
  }

 private:
  // Whether the node is a pointwise convolution of the other's result that is still free.
  bool is_link(int index, const GemmTerm& before) const {
    if (index < 0 || taken_[index]) return false;
    const ir::Node& node = graph_.nodes[index];
    return suits_gemm(card_, graph_, node) && node.as<ir::Conv>()->window.is_pointwise() &&
           node.inputs[ir::Conv::kX] == before.output().id() && node.precision == before.node().precision;
  }

  // The node with its shortcut, on whichever side of it that stands.
  GemmProblem problem_around(int node, int after) const {
    for (int index = after + 1; index < node; ++index) {
      const ir::Node& shortcut = graph_.nodes[index];
      if (taken_[index] || layout_.sole_reader(shortcut.outputs[0]) != node ||
          !suits_gemm(card_, graph_, shortcut))
        continue;
      GemmProblem problem = find_problem({card_, layout_, index, taken_});
      if (problem.terms.size() > 1) return problem;
    }
    return find_problem({card_, layout_, node, taken_});
  }

  const Card& card_;
  const plan::Layout& layout_;
  const ir::Graph& graph_;
  const std::vector<bool>& taken_;
};

// A tile takes long, so the chain needs about one for every multiprocessor. A narrow middle saves too little.
bool is_faster(const Card& card, const Chain& chain) {
  return chain.middle.pixels() >= card.multiprocessors * kChainRows * 2 / 3 && chain.middle.filters() > 128;
}

Launcher bind_chain(const Card& card, const Chain& chain, Binder& binder) {
  std::vector<PackedGemm> packed;
  for (const GemmProblem* problem : chain.problems()) packed.push_back(pack_gemm(binder, *problem));
  const bool backwards = binder.backwards();

  return [=](const Addresses& addresses, cudaStream_t stream) {
    ChainArguments arguments{};
    GemmArguments* parts[] = {&arguments.head, &arguments.middle, &arguments.tail};
    const std::vector<const GemmProblem*> problems = chain.problems();
    for (size_t i = 0; i < problems.size(); ++i) {
      *parts[3 - problems.size() + i] = gemm_arguments(card, *problems[i], packed[i], kChainRows, addresses);
    }
    const int second_source_step = chain.middle.terms[0].steps();
    arguments.head_step = chain.head_source == 1 ? second_source_step : 0;
    arguments.loaded_step = chain.head_source == 0 ? second_source_step : 0;
    arguments.tiles = ceil_div(chain.middle.pixels(), kChainRows);
    arguments.stages = std::min(kMaxStages, (card.shared_bytes_per_block - ChainVariant::fixed_bytes()) /
                                                kChainVariants[chain.variant].stage_bytes());
    arguments.backwards = backwards;
    launch_chain(chain.variant, chain.tail.last().storage(), arguments,
                 std::min(arguments.tiles, card.multiprocessors), stream);
  };
}

Candidates offer(const Start& start) {
  if (!is_laid_out_for_gemm(start.card, start.site())) return {};
  const GemmProblem first = find_problem(start);
  const Finder finder(start);
  Candidates candidates;
  for (const std::optional<Chain>& chain : {finder.with_head(first), finder.completed({.middle = first})}) {
    if (!chain) continue;
    const ChainVariant& variant = kChainVariants[chain->variant];
    plan::Step step{.kernel = text("hopper_chain_{}_{}_{}", 64 * variant.head_steps,
                                   64 * variant.loaded_steps, variant.tail_columns)};
    for (const GemmProblem* problem : chain->problems()) {
      for (const int node : problem->nodes()) step.nodes.push_back(node);
    }
    candidates.push_back(
        {.step = step,
         .bind = [card = start.card, chain](Binder& binder) { return bind_chain(card, *chain, binder); },
         .pays = is_faster(start.card, *chain)});
  }
  return candidates;
}

}  // namespace

const Family kHopperChain{offer};

}  // namespace darter::cuda
