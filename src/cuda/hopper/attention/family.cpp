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

Launcher bind_attention(const Card& card, int node, int boxes, Binder& binder) {
  const Site site(binder, node);
  for (const ir::ValueId input : site.node().inputs) binder.use(input);
  return [=](const Addresses& addresses, cudaStream_t stream) {
    const auto map = [&](const Operand& operand, int tokens) {
      return heads_map(card, addresses.of(operand.id()), operand.shape(), operand.strides(), tokens);
    };
    const Operand q = site.input(ir::Attention::kQuery), k = site.input(ir::Attention::kKey);
    const int depth_boxes = ceil_div(std::max(q.channels(), site.output().channels()), kStepChannels);
    const int blocks = std::min(boxes, card.multiprocessors), round = blocks * attention_groups(depth_boxes);
    launch_attention(q.dtype(),
                     {.q = map(q, kBoxTokens),
                      .k = map(k, kBoxTokens),
                      .v = map(site.input(ir::Attention::kValue), kBoxTokens),
                      .y = map(site.output(), kPieceRows),
                      .keys = k.extent(1),
                      .scale = site.op<ir::Attention>().scale,
                      .depth_boxes = depth_boxes,
                      .boxes = boxes,
                      .whole_jobs = boxes / round * blocks,
                      .last_job_boxes = static_cast<int>(ceil_div(boxes % round, blocks)),
                      .head_boxes = ceil_div(q.extent(1), kBoxTokens),
                      .heads = q.extent(2),
                      .splits_keys = boxes == blocks,
                      .backwards = site.backwards()},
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
  // Short heads are all start and end, which the small blocks of the other kernel hide better.
  return {{.step = {{start.node}, "hopper_attention"},
           .bind = [=](Binder& binder) { return bind_attention(card, site.index(), boxes, binder); },
           .pays = q.extent(1) > kBoxTokens || site.input(ir::Attention::kKey).extent(1) > 2 * kBoxTokens}};
}

}  // namespace

const Family kHopperAttention{offer};

}  // namespace darter::cuda
