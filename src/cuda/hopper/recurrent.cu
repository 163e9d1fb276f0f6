// A whole LSTM or GRU in one launch, with its weights in the registers of a cluster.
//
// A cluster takes some sequences through every time step, and each of its blocks 32 hidden units. Sixteen
// lanes share a unit, each with a sixteenth of every gate's weights, and they take two sequences at a time.
// Shared memory: the sequences' states and the block's own new ones, both twice, so that steps take turns.
// Barriers: after a __syncthreads, a block sends its new states to every block. They complete that turn's
// barrier there, which also says that the other turn's states have been read.
#include "cuda/choice/families.h"
#include "cuda/common/ptx/sm90.cuh"
#include "cuda/common/recurrent.cuh"

namespace darter::cuda {
namespace {

constexpr int kUnits = 32, kUnitLanes = 16, kBlock = kUnits * kUnitLanes;
constexpr int kMostBlocks = 8, kMostUnits = kMostBlocks * kUnits, kMostSequences = 16;
constexpr int kLaneVectors = kMostUnits / kUnitLanes / 4;

struct Memory {
  float4 states[2][kMostSequences][kMostUnits / 4];
  float fresh[2][kMostSequences][kUnits], cells[kMostSequences][kUnits];
  uint64_t barriers[2];
};

// The first eight lanes get the unit's products with the first of two states, and the others with the second.
template <int kGates>
DARTER_DEVICE void multiply(const float (&weights)[kGates][4 * kLaneVectors],
                            const float4 (*states)[kMostUnits / 4], float (&products)[kGates]) {
  const int lane = static_cast<int>(threadIdx.x) % kUnitLanes, own = lane / 8;
  float sums[2][kGates] = {};
#pragma unroll
  for (int i = 0; i < 2 * kLaneVectors; ++i) {
    const float4 state = states[i % 2][i / 2 * kUnitLanes + lane];
    const float values[] = {state.x, state.y, state.z, state.w};
#pragma unroll
    for (int j = 0; j < 4 * kGates; ++j)
      sums[i % 2][j % kGates] += weights[j % kGates][i / 2 * 4 + j / kGates] * values[j / kGates];
  }
#pragma unroll
  for (int gate = 0; gate < kGates; ++gate) {
    products[gate] = ptx::select(own == 0, sums[0][gate], sums[1][gate]) +
                     __shfl_xor_sync(kAllLanes, ptx::select(own == 0, sums[1][gate], sums[0][gate]), 8);
#pragma unroll
    for (int distance = 1; distance < 8; distance *= 2)
      products[gate] += __shfl_xor_sync(kAllLanes, products[gate], distance);
  }
}

// `sequences`, those of a cluster, is even.
template <int kGates>
__global__ void __launch_bounds__(kBlock, 1)
    recurrent_cluster(const __grid_constant__ RecurrentArguments args, int batch, int sequences, int blocks) {
  __shared__ __align__(16) Memory memory;
  const int hidden = args.hidden, thread = static_cast<int>(threadIdx.x), lane = thread % kUnitLanes;
  const int rank = block_index() % blocks, first = block_index() / blocks * sequences;
  const int place = thread / kUnitLanes, unit = rank * kUnits + place, real_unit = min(unit, hidden - 1);
  const auto barrier = [&](int turn) { return ptx::shared_address(&memory.barriers[turn]); };
  const auto state_at = [&](int turn, int sequence, int i) -> float& {
    return reinterpret_cast<float*>(memory.states[turn][sequence])[i];
  };
  if (thread < 2) ptx::init_barrier(barrier(thread), 1);
  ptx::publish_barriers();
  release_dependents();
  if (!args.constant_weights) wait_for_inputs();
  float weights[kGates][4 * kLaneVectors];
#pragma unroll
  for (int i = 0; i < kGates * 4 * kLaneVectors; ++i) {
    const int gate = i % kGates, own = i / kGates, column = (own / 4 * kUnitLanes + lane) * 4 + own % 4;
    weights[gate][own] = column < hidden ? args.weights[(gate * hidden + real_unit) * hidden + column] : 0;
  }
  wait_for_inputs();

  for (int i = thread; i < sequences * kMostUnits; i += kBlock) {
    const int sequence = i / kMostUnits, column = i % kMostUnits;
    const int index = min(first + sequence, batch - 1) * hidden + column;
    state_at(0, sequence, column) = column < hidden ? args.initial_state[index] : 0;
    state_at(1, sequence, column) = 0;
    if (kGates == 4 && column / kUnits == rank)
      memory.cells[sequence][column % kUnits] = column < hidden ? args.cell_or_bias[index] : 0;
  }
  const float bias = kGates == 3 ? args.cell_or_bias[real_unit] : 0;
  ptx::sync_cluster();

  for (int step = 0; step < args.steps; ++step) {
    const int turn = step % 2;
    const bool is_last = step + 1 == args.steps;
#pragma unroll 1
    for (int pair = 0; pair < sequences; pair += 2) {
      const int sequence = pair + lane / 8, row = step * batch + min(first + sequence, batch - 1);
      float inputs[kGates], products[kGates];
#pragma unroll
      for (int gate = 0; gate < kGates; ++gate)
        inputs[gate] = args.gates[(row * kGates + gate) * hidden + real_unit];
      if (step > 0 && pair == 0) ptx::wait_for_cluster(barrier(turn), (step - 1) / 2 % 2);
      multiply(weights, memory.states[turn] + pair, products);

      if (lane % 8 == 0) {
        float carried = kGates == 4 ? memory.cells[sequence][place] : state_at(turn, sequence, unit);
        const float state = next_state(inputs, products, bias, carried);
        memory.fresh[turn][sequence][place] = unit < hidden ? state : 0;
        memory.cells[sequence][place] = carried;
        if (unit < hidden && first + sequence < batch) {
          args.states[row * hidden + unit] = state;
          if (kGates == 4 && is_last) args.last_cell[(first + sequence) * hidden + unit] = carried;
        }
      }
      __syncwarp();
    }
    if (is_last) break;

    __syncthreads();
    constexpr int kVectors = kUnits / 4;
    if (thread == 0) ptx::expect_bytes(barrier(1 - turn), blocks * sequences * kUnits * sizeof(float));
    for (int i = thread; i < kMostBlocks * sequences * kVectors; i += kBlock) {
      const int vector = i % kVectors, to = i / kVectors % kMostBlocks, sequence = i / kVectors / kMostBlocks;
      if (to >= blocks) continue;
      const uint32_t address =
          ptx::shared_address(&memory.states[1 - turn][sequence][rank * kVectors + vector]);
      ptx::send(ptx::in_block(address, to), reinterpret_cast<float4*>(memory.fresh[turn][sequence])[vector],
                ptx::in_block(barrier(1 - turn), to));
    }
  }
}

Candidates offer(const Start& start) {
  const Site chosen = start.site();
  const auto* op = chosen.node().as<ir::Recurrent>();
  if (op == nullptr || !start.card.hopper_kernels || op->kind == ir::Recurrent::Kind::gru) return {};
  const Operand states = chosen.output();
  if (states.size() == 0 || states.extent(2) > kMostUnits) return {};
  // Only a real cluster can send, and not every multiprocessor belongs to a group with room for one more.
  const int batch = states.extent(1), blocks = std::max(ceil_div(states.extent(2), kUnits), 2);
  const int clusters = std::max(start.card.multiprocessors * 7 / 8 / blocks, 1);
  const int sequences = std::min(round_up(ceil_div(batch, clusters), 2), kMostSequences);
  const auto bind = [=, node = start.node](Binder& binder) -> Launcher {
    const Site site(binder, node);
    for (const ir::ValueId input : site.node().inputs) binder.use(input);
    return [=](const Addresses& addresses, cudaStream_t stream) {
      launch(op->kind == ir::Recurrent::Kind::lstm ? recurrent_cluster<4> : recurrent_cluster<3>,
             {static_cast<unsigned>(ceil_div(batch, sequences) * blocks), kBlock, 0, blocks}, stream,
             RecurrentArguments::of(site, addresses), batch, sequences, blocks);
    };
  };
  return {{{{start.node}, "hopper_recurrent"}, bind}};
}

}  // namespace

const Family kHopperRecurrent{offer};

}  // namespace darter::cuda
