// Recurrent. A block takes one sequence through every time step. Each step has a warp for each row of the
// recurrent product, a barrier, a thread for each hidden unit, and another barrier.
// A sequence's scratch holds its state [H], its cell or reset state [H], and the products [G, H].
#include "cuda/choice/families.h"
#include "cuda/common/activation.cuh"
#include "cuda/common/team.cuh"

namespace darter::cuda {
namespace {

using Kind = ir::Recurrent::Kind;

constexpr int kBlock = 1024;
constexpr int kScratchRows = 6;

struct RecurrentArguments {
  const float *gates, *weights, *initial_state, *cell_or_bias;
  float *states, *last_cell, *scratch;
  int steps, hidden;
  Kind kind;
};

// The products of gates first..last with `vector`, ready for every thread to read.
__device__ __forceinline__ void multiply(const RecurrentArguments& args, int first, int last,
                                         const float* vector, float* products) {
  const int lane = threadIdx.x % kWarp;
  __syncthreads();
  for (int row = first * args.hidden + threadIdx.x / kWarp; row < (last + 1) * args.hidden;
       row += kBlock / kWarp) {
    float sum = 0;
    for (int i = lane; i < args.hidden; i += kWarp) sum += args.weights[row * args.hidden + i] * vector[i];
    sum = team_reduce(sum, kWarp, Add{});
    if (lane == 0) products[row] = sum;
  }
  __syncthreads();
}

__global__ void __launch_bounds__(kBlock, 1)
    recurrent_kernel(const __grid_constant__ RecurrentArguments args) {
  enum LstmGate { kInput, kOutput, kForget, kCell };
  enum GruGate { kUpdate, kReset, kHidden };
  const int hidden = args.hidden;
  const bool lstm = args.kind == Kind::lstm;
  float* const state = args.scratch + int64_t{blockIdx.x} * kScratchRows * hidden;
  float* const extra = state + hidden;
  float* const products = extra + hidden;
  const auto each_unit = [&](auto update) {
    for (int i = threadIdx.x; i < hidden; i += kBlock) update(i);
  };
  begin_kernel();

  each_unit([&](int i) {
    state[i] = args.initial_state[blockIdx.x * hidden + i];
    if (lstm) extra[i] = args.cell_or_bias[blockIdx.x * hidden + i];
  });
  for (int step = 0; step < args.steps; ++step) {
    const int row = step * gridDim.x + blockIdx.x;
    const float* const gates = args.gates + row * (lstm ? 4 : 3) * hidden;
    const auto sum = [&](int gate, int i) { return gates[gate * hidden + i] + products[gate * hidden + i]; };
    multiply(args, 0,
             lstm                     ? int{kCell}
             : args.kind == Kind::gru ? int{kReset}
                                      : int{kHidden},
             state, products);
    if (args.kind == Kind::gru) {
      each_unit([&](int i) { extra[i] = sigmoid(sum(kReset, i)) * state[i]; });
      multiply(args, kHidden, kHidden, extra, products);
    }
    each_unit([&](int i) {
      if (lstm) {
        extra[i] = sigmoid(sum(kForget, i)) * extra[i] + sigmoid(sum(kInput, i)) * tanhf(sum(kCell, i));
        state[i] = sigmoid(sum(kOutput, i)) * tanhf(extra[i]);
      } else {
        const float reset = args.kind == Kind::gru ? 1 : sigmoid(sum(kReset, i));
        const float recurrent = reset * (products[kHidden * hidden + i] + args.cell_or_bias[i]);
        const float update = sigmoid(sum(kUpdate, i));
        state[i] = (1 - update) * tanhf(gates[kHidden * hidden + i] + recurrent) + update * state[i];
      }
      args.states[row * hidden + i] = state[i];
    });
  }
  if (lstm) each_unit([&](int i) { args.last_cell[blockIdx.x * hidden + i] = extra[i]; });
}

void enqueue_recurrent(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  using ir::Recurrent;
  const auto floats = [&](const Operand& operand) { return static_cast<float*>(operand.at(addresses).data); };
  const Kind kind = site.op<Recurrent>().kind;
  const Operand states = site.output();
  launch(recurrent_kernel, {static_cast<unsigned>(states.extent(1)), kBlock}, stream,
         {floats(site.input(Recurrent::kGates)), floats(site.input(Recurrent::kWeights)),
          floats(site.input(Recurrent::kState)), floats(site.input(Recurrent::kCellOrBias)), floats(states),
          kind == Kind::lstm ? floats(site.output(1)) : nullptr,
          reinterpret_cast<float*>(addresses.scratch()), states.extent(0), states.extent(2), kind});
}

plan::Demand dense_f32(const Card& /*card*/, const ir::Graph& /*graph*/, const ir::Node& /*node*/,
                       int /*index*/) {
  return {.dtype = DType::f32};
}

Candidate offer_recurrent(const Start& start) {
  const Shape& state = start.site().input(ir::Recurrent::kState).shape();
  return plain_step(start.node, "recurrent", enqueue_recurrent,
                    count_of(state) * kScratchRows * sizeof(float));
}

}  // namespace

const Family kRecurrent{only<offer_recurrent>, takes_every<ir::Recurrent>, dense_f32, dense_f32};

}  // namespace darter::cuda
