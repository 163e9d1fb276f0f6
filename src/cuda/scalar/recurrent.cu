// Recurrent, in two ways. A large layer has a launch for each time step, in which a warp computes one hidden
// unit of a few sequences.
//
// In a small one, a block takes one sequence through every time step. Each step has a warp for each row of
// the recurrent product, a barrier, a thread for each hidden unit, and another barrier. A sequence's scratch
// holds its state [H], its cell or reset state [H], and the products [G, H].
#include "cuda/choice/families.h"
#include "cuda/common/ptx/sm80.cuh"
#include "cuda/common/recurrent.cuh"
#include "cuda/common/team.cuh"

namespace darter::cuda {
namespace {

using Kind = ir::Recurrent::Kind;

constexpr int kBlock = 1024;
constexpr int kScratchRows = 6;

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

constexpr int kUnitsOfABlock = 4, kSequencesOfAWarp = 4;

template <int kGates>
__global__ void __launch_bounds__(kUnitsOfABlock* kWarp)
    recurrent_step(const __grid_constant__ RecurrentArguments args, int step, int batch) {
  const int hidden = args.hidden, lane = threadIdx.x % kWarp;
  const int warp = thread_index() / kWarp;
  const int unit = warp % hidden, first = warp / hidden * kSequencesOfAWarp;
  const auto weight = [&](int gate, int i) { return &args.weights[(gate * hidden + unit) * hidden + i]; };
  release_dependents();
  for (int i = lane * kVector; args.constant_weights && i < hidden; i += kWarp * kVector) {
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) ptx::prefetch_to_l1(weight(gate, i));
  }
  wait_for_inputs();
  if (first >= batch) return;

  // Each of the first lanes finishes one sequence. Its own operands are loaded beside those of the products.
  const float* const before = step == 0 ? args.initial_state : args.states + (step - 1) * batch * hidden;
  const int sequence = min(first + lane % kSequencesOfAWarp, batch - 1), own = sequence * hidden + unit;
  float inputs[kGates], products[kGates] = {};
#pragma unroll
  for (int gate = 0; gate < kGates; ++gate)
    inputs[gate] = args.gates[((step * batch + sequence) * kGates + gate) * hidden + unit];
  float carried = kGates == 3 ? before[own] : step == 0 ? args.cell_or_bias[own] : args.last_cell[own];

  float sums[kSequencesOfAWarp][kGates] = {};
#pragma unroll 8
  for (int i = lane; i < hidden; i += kWarp) {
#pragma unroll
    for (int j = 0; j < kSequencesOfAWarp * kGates; ++j)
      sums[j / kGates][j % kGates] +=
          *weight(j % kGates, i) * before[min(first + j / kGates, batch - 1) * hidden + i];
  }
#pragma unroll
  for (int j = 0; j < kSequencesOfAWarp * kGates; ++j) {
    const float total = team_reduce(sums[j / kGates][j % kGates], kWarp, Add{});
    if (lane == j / kGates) products[j % kGates] = total;
  }
  if (lane >= kSequencesOfAWarp || first + lane >= batch) return;
  args.states[step * batch * hidden + own] =
      next_state(inputs, products, kGates == 3 ? args.cell_or_bias[unit] : 0, carried);
  if constexpr (kGates == 4) args.last_cell[own] = carried;
}

__global__ void __launch_bounds__(kBlock, 1)
    recurrent_kernel(const __grid_constant__ RecurrentArguments args) {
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
      const auto own_sum = [&](int gate) { return sum(gate, i); };
      if (lstm) {
        state[i] = lstm_state(own_sum, extra[i]);
      } else {
        const float reset = args.kind == Kind::gru ? 1 : sigmoid(sum(kReset, i));
        const float recurrent = reset * (products[kHidden * hidden + i] + args.cell_or_bias[i]);
        state[i] = gru_state(own_sum, gates[kHidden * hidden + i] + recurrent, state[i]);
      }
      args.states[row * hidden + i] = state[i];
    });
  }
  if (lstm) each_unit([&](int i) { args.last_cell[blockIdx.x * hidden + i] = extra[i]; });
}

void enqueue_sequences(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  launch(recurrent_kernel, {static_cast<unsigned>(site.output().extent(1)), kBlock}, stream,
         RecurrentArguments::of(site, addresses));
}

void enqueue_steps(const Site& site, const Addresses& addresses, cudaStream_t stream) {
  const RecurrentArguments args = RecurrentArguments::of(site, addresses);
  const int batch = site.output().extent(1);
  const unsigned blocks = ceil_div(args.hidden * ceil_div(batch, kSequencesOfAWarp), kUnitsOfABlock);
  for (int step = 0; step < args.steps; ++step) {
    launch(args.kind == Kind::lstm ? recurrent_step<4> : recurrent_step<3>, {blocks, kUnitsOfABlock * kWarp},
           stream, args, step, batch);
  }
}

plan::Demand dense_f32(const Card& /*card*/, const ir::Graph& /*graph*/, const ir::Node& /*node*/,
                       int /*index*/) {
  return {.dtype = DType::f32};
}

Candidates offer_recurrent(const Start& start) {
  constexpr int kLeastHidden = 48, kMostLaunches = 2048;
  const Operand states = start.site().output();
  const Candidate by_sequence =
      plain_step(start.node, "recurrent_sequences", enqueue_sequences,
                 sizeof(float) * kScratchRows * states.extent(1) * states.extent(2));
  // That kind of GRU needs every unit's reset gate before any unit's product.
  if (start.site().op<ir::Recurrent>().kind == Kind::gru || states.size() == 0) return {by_sequence};
  Candidate by_step = plain_step(start.node, "recurrent_steps", enqueue_steps);
  by_step.pays = states.extent(2) >= kLeastHidden && states.extent(0) <= kMostLaunches;
  return {by_step, by_sequence};
}

}  // namespace

const Family kRecurrent{offer_recurrent, takes_every<ir::Recurrent>, dense_f32, dense_f32};

}  // namespace darter::cuda
