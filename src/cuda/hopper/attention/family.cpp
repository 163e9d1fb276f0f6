// Gives the Hopper kernel those Attention nodes that suit it. They are laid out as kFlashAttention demands.
#include <algorithm>

#include "cuda/choice/families.h"
#include "cuda/common/site.h"
#include "cuda/hopper/attention/kernel.h"
#include "cuda/hopper/tensor_map.h"

namespace darter::cuda {
namespace {

// The copy engine can neither stand still on an axis nor walk it backwards.
bool suits(const Operand& operand) {
  for (int axis = 0; axis < 3; ++axis) {
    if (operand.extent(axis) != 1 && operand.stride(axis) <= 0) return false;
  }
  return operand.channels() <= kDeepestHead && operand.channels() % kVector == 0;
}

// The Map that alone reads the result, as rows of all heads' channels, and rounds it to 8 bits. Otherwise -1.
int rounding_of_heads(const Start& start) {
  const int reader = start.site().only_reader();
  if (reader < 0 || start.taken[reader]) return -1;
  const Site site(start.layout, reader);
  const std::optional<plan::Quantising> map = match_quantising(site);
  const Operand heads = start.site().output(), y = site.output();
  return map && are_same_elements(heads, {start.layout, map->x}) &&
                 heads.channels() % kRoundedChannels == 0 &&
                 y.channels() == heads.extent(2) * heads.channels() && y.starts_aligned(kRoundedChannels) &&
                 y.pitch() % kRoundedChannels == 0
             ? reader
             : -1;
}

// `nodes` are the Attention and any rounding of it.
Launcher bind_attention(const Card& card, const std::vector<int>& nodes, int boxes, Binder& binder) {
  const Site site(binder, nodes.front()), last(binder, nodes.back());
  for (const ir::ValueId input : site.node().inputs) binder.use(input);
  const auto rounding = nodes.size() > 1 ? bind_rounding(binder, match_quantising(last).value()) : nullptr;
  return [=](const Addresses& addresses, cudaStream_t stream) {
    const auto map = [&](const Operand& operand, int tokens) {
      return heads_map(card, addresses.of(operand.id()), operand.shape(), operand.strides(), tokens);
    };
    const Operand q = site.input(ir::Attention::kQuery), k = site.input(ir::Attention::kKey);
    const int depth_boxes = ceil_div(std::max(q.channels(), site.output().channels()), kStepChannels);
    const int blocks = std::min(boxes, card.multiprocessors), round = blocks * attention_groups(depth_boxes);
    const Operand y = last.output();
    const RoundedHeads rounded = rounding
                                     ? RoundedHeads{static_cast<uint8_t*>(y.at(addresses).data), y.pitch(),
                                                    q.extent(1), site.output().channels(), rounding()}
                                     : RoundedHeads{};
    launch_attention(q.dtype(),
                     {.q = map(q, kBoxTokens),
                      .k = map(k, kBoxTokens),
                      .v = map(site.input(ir::Attention::kValue), kBoxTokens),
                      .y = rounding ? CUtensorMap{} : map(y, kPieceRows),
                      .keys = k.extent(1),
                      .scale = site.op<ir::Attention>().scale,
                      .depth_boxes = depth_boxes,
                      .boxes = boxes,
                      .whole_jobs = boxes / round * blocks,
                      .last_job_boxes = static_cast<int>(ceil_div(boxes % round, blocks)),
                      .head_boxes = ceil_div(q.extent(1), kBoxTokens),
                      .heads = q.extent(2),
                      .splits_keys = boxes == blocks,
                      .backwards = site.backwards(),
                      .rounded = rounded},
                     blocks, stream);
  };
}

Candidates offer(const Start& start) {
  const Card& card = start.card;
  const Site site = start.site();
  if (!card.hopper_kernels || !kFlashAttention.takes(card, start.layout.graph, site.node())) return {};
  if (site.has_input(ir::Attention::kBias) || !(site.op<ir::Attention>().scale > 0)) return {};
  const Operand q = site.input(ir::Attention::kQuery);
  if (!suits(q) || !suits(site.input(ir::Attention::kKey)) || !suits(site.input(ir::Attention::kValue)) ||
      !suits(site.output())) {
    return {};
  }
  const int boxes = q.extent(0) * q.extent(2) * ceil_div(q.extent(1), kBoxTokens);
  if (boxes == 0) return {};
  plan::Step step{{start.node}, "hopper_attention"};
  if (const int rounding = rounding_of_heads(start); rounding >= 0)
    step = {{start.node, rounding}, "hopper_attention+quantise"};
  // Short heads are all start and end, which the small blocks of the other kernel hide better.
  return {{.step = step,
           .bind = [=](Binder& binder) { return bind_attention(card, step.nodes, boxes, binder); },
           .pays = q.extent(1) > kBoxTokens || site.input(ir::Attention::kKey).extent(1) > 2 * kBoxTokens}};
}

}  // namespace

const Family kHopperAttention{offer};

}  // namespace darter::cuda
