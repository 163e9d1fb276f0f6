// Builds graphs as the ONNX lowering would, with seeded weights and inputs.
#pragma once

#include <cstdint>
#include <vector>

#include "ref/builder.h"

namespace darter::test {

using ir::ValueId;

struct NetworkStorage {
  ir::Graph storage;
  Memo memo;
};

class Network : private NetworkStorage, public ref::Builder {
 public:
  explicit Network(uint64_t seed = 0) : Builder(storage, memo), state_(seed) {}

  // One of 0 to count - 1.
  int below(int64_t count);
  Array random(Shape shape, float low = -1, float high = 1);
  ValueId weights(Shape shape, float low = -1, float high = 1) {
    return constant(random(std::move(shape), low, high));
  }
  ValueId input(Shape shape);
  void output(ValueId id);

  // These two take and give NCHW.
  ValueId conv(ValueId x, int64_t filters, int size = 1, int stride = 1, int groups = 1);
  ValueId on_image(const ir::Op& op, ValueId x, std::vector<ValueId> others = {});
  ValueId linear(ValueId x, int64_t filters);
  ValueId batch_norm(ValueId x);
  ValueId with(ir::Fn fn, ValueId x, float number) { return map(fn, {x, scalar(number)}); }
  ValueId mean(ValueId x, int first, int last) {
    return add(ir::Reduce{ir::Reduce::Kind::mean, first, last}, {x});
  }
  ValueId layer_norm(ValueId x, int axis);
  ValueId gelu(ValueId x, float divisor = 1.4142135F);
  ValueId pad(ValueId x, int axis, int64_t before, int64_t after, float value = 0);
  // Self-attention on [B, L, C], with scores of rank 3 when `flat`.
  ValueId attention(ValueId x, int64_t heads, bool flat, ValueId bias = -1);

  std::vector<Array> inputs;

 private:
  uint64_t state_;
};

// A few layers, views and spelled-out patterns, wired at random.
void grow_at_random(Network& net, int steps);
// Layers, splits, shuffles, sums and Concats over odd numbers of channels, one after another.
void grow_ragged(Network& net, int64_t batch, int steps);

}  // namespace darter::test
