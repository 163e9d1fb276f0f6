#pragma once

#include "cuda/common/site.h"

namespace darter::cuda {

// Queries, keys, values or results: [B, L, H, D] with a dense last axis.
struct HeadTensor {
  Tensor tensor;
  int batch_stride, token_stride, head_stride;

  static HeadTensor of(const Operand& operand, const Addresses& addresses) {
    return {operand.at(addresses), operand.stride(0), operand.stride(1), operand.stride(2)};
  }
  constexpr int start(int batch, int head) const { return batch * batch_stride + head * head_stride; }
};

struct AttentionOperands {
  HeadTensor q, k, v, y;
  Tensor bias;          // Null where there is none.
  int bias_strides[4];  // Batch, head, query, key.
  int batches, heads, queries, keys, depth, value_depth;
  float scale;
  int bias_period = 1;

  constexpr int bias_start(int batch, int head) const {
    return batch % bias_period * bias_strides[0] + head * bias_strides[1];
  }

  static AttentionOperands of(const Site& site, const Addresses& addresses) {
    using ir::Attention;
    const Operand q = site.input(Attention::kQuery);
    const Operand v = site.input(Attention::kValue);
    AttentionOperands result{HeadTensor::of(q, addresses),
                             HeadTensor::of(site.input(Attention::kKey), addresses),
                             HeadTensor::of(v, addresses),
                             HeadTensor::of(site.output(), addresses),
                             {},
                             {},
                             q.extent(0),
                             q.extent(2),
                             q.extent(1),
                             v.extent(1),
                             q.extent(3),
                             v.extent(3),
                             site.op<Attention>().scale};
    if (site.has_input(Attention::kBias)) {
      const Operand bias = site.input(Attention::kBias);
      result.bias = bias.at(addresses);
      result.bias_period = bias.extent(0);
      for (int axis = 0; axis < 4; ++axis) result.bias_strides[axis] = bias.stride(axis);
    }
    return result;
  }
};

}  // namespace darter::cuda
