// The operands and the gates of an LSTM or GRU, for every kernel that runs one.
#pragma once

#include "cuda/common/activation.cuh"

namespace darter::cuda {

struct RecurrentArguments {
  const float *gates, *weights, *initial_state, *cell_or_bias;
  float *states, *last_cell, *scratch;
  int steps, hidden;
  ir::Recurrent::Kind kind;
  bool constant_weights;

  static RecurrentArguments of(const Site& site, const Addresses& addresses) {
    using ir::Recurrent;
    const auto floats = [&](const Operand& operand) {
      return static_cast<float*>(operand.at(addresses).data);
    };
    const Recurrent::Kind kind = site.op<Recurrent>().kind;
    const Operand states = site.output();
    return {floats(site.input(Recurrent::kGates)),
            floats(site.input(Recurrent::kWeights)),
            floats(site.input(Recurrent::kState)),
            floats(site.input(Recurrent::kCellOrBias)),
            floats(states),
            kind == Recurrent::Kind::lstm ? floats(site.output(1)) : nullptr,
            reinterpret_cast<float*>(addresses.scratch()),
            states.extent(0),
            states.extent(2),
            kind,
            static_cast<bool>(site.input(Recurrent::kWeights).constant())};
  }
};

enum LstmGate { kInput, kOutput, kForget, kCell };
enum GruGate { kUpdate, kReset, kHidden };

// These give a unit's next state. sum(gate) is the input's part of a gate plus the recurrent product.
template <class Sum>
__device__ __forceinline__ float lstm_state(Sum sum, float& cell) {
  cell = sigmoid(sum(kForget)) * cell + sigmoid(sum(kInput)) * tanhf(sum(kCell));
  return sigmoid(sum(kOutput)) * tanhf(cell);
}
template <class Sum>
__device__ __forceinline__ float gru_state(Sum sum, float candidate, float state) {
  const float update = sigmoid(sum(kUpdate));
  return (1 - update) * tanhf(candidate) + update * state;
}

// For an LSTM, which has four gates and carries its cell, or a GRU that resets after its product. That one
// carries its state, and has a `bias` inside the reset.
template <int kGates>
__device__ __forceinline__ float next_state(const float (&inputs)[kGates], const float (&products)[kGates],
                                            float bias, float& carried) {
  const auto sum = [&](int gate) { return inputs[gate] + products[gate]; };
  if constexpr (kGates == 4) {
    return lstm_state(sum, carried);
  } else {
    return gru_state(sum, inputs[kHidden] + sigmoid(sum(kReset)) * (products[kHidden] + bias), carried);
  }
}

}  // namespace darter::cuda
