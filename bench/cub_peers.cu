// Times Darter's sum and scan of 2^28 floats beside CUB's, in turns, and checks that their answers agree.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>

#include "cuda/backend.h"
#include "cuda/error.h"

namespace darter {
namespace {

using plan::Lane;

constexpr int kCount = 1 << 28;
constexpr int kRounds = 31;
// Both sides add in f32, in different orders.
constexpr double kTolerance = 1e-4;

__global__ void fill_randomly(float* values) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned mixed = index * 2654435761U;
  values[index] = static_cast<float>((mixed ^ mixed >> 15) * 2246822519U) * 0x1p-32F;
}

double median(std::vector<double> samples) {
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2];
}

// As CUB's own functions: with a null workspace it only says how many bytes it needs.
using Peer = cudaError_t (*)(void* workspace, size_t& bytes, const float* x, float* y, cudaStream_t stream);

bool compare(plan::Context& context, const char* name, const ir::Op& op, Peer peer, const float* x) {
  ir::Graph graph;
  const ir::ValueId input = graph.add_input({DType::f32, {kCount}}, "x");
  graph.outputs.push_back({"y", graph.add_node(op, {input}).outputs[0]});
  const size_t results = graph.shape(graph.outputs[0].value)[0];
  const auto program = context.compile(graph);

  const auto stream = static_cast<cudaStream_t>(context.lanes().native_stream(Lane::compute));
  const auto allocate = [&](size_t bytes) {
    return context.device().allocate(bytes, plan::Residence::device);
  };
  const plan::Buffer outputs[] = {allocate(results * sizeof(float)), allocate(results * sizeof(float))};
  size_t workspace_bytes = 0;
  cuda::check(peer(nullptr, workspace_bytes, x, nullptr, stream), "size CUB's workspace");
  const plan::Buffer workspace = allocate(workspace_bytes);
  const void* const input_address = x;
  void* const output_address = outputs[0].get();
  const std::function<void()> sides[] = {
      [&] {
        program->run({&input_address, 1}, {&output_address, 1});
      },
      [&] {
        cuda::check(
            peer(workspace.get(), workspace_bytes, x, reinterpret_cast<float*>(outputs[1].get()), stream),
            "run CUB");
      }};

  std::vector<double> times[2];
  const auto start = context.lanes().make_event();
  const auto end = context.lanes().make_event();
  for (int turn = 0; turn < 2 * kRounds; ++turn) {
    // The first run keeps the GPU busy while the timed one is queued.
    sides[turn % 2]();
    start->record(Lane::compute);
    sides[turn % 2]();
    end->record(Lane::compute);
    end->wait();
    times[turn % 2].push_back(end->milliseconds_since(*start));
  }

  std::vector<float> answers[2];
  for (int side = 0; side < 2; ++side) {
    answers[side].resize(results);
    context.lanes().copy(answers[side].data(), outputs[side].get(), results * sizeof(float), Lane::compute);
  }
  context.lanes().wait(Lane::compute);
  const bool agree =
      std::equal(answers[0].begin(), answers[0].end(), answers[1].begin(),
                 [](float ours, float theirs) { return std::abs(ours - theirs) <= kTolerance * theirs; });
  const auto rate = [&](int side) {
    return static_cast<double>(kCount + results) * sizeof(float) / median(times[side]) * 1e-6;
  };
  std::printf("%-4s  Darter %.0f GB/s  CUB %.0f GB/s  %.3fx  %s\n", name, rate(0), rate(1), rate(0) / rate(1),
              agree ? "answers agree" : "ANSWERS DIFFER");
  return agree;
}

int compare_both() {
  const auto context = cuda::open_device(0)->make_context();
  std::printf("%s, %d floats\n", context->device().name().c_str(), kCount);
  const plan::Buffer buffer = context->device().allocate(sizeof(float) * kCount, plan::Residence::device);
  auto* const x = reinterpret_cast<float*>(buffer.get());
  fill_randomly<<<kCount / 256, 256>>>(x);
  cuda::check(cudaDeviceSynchronize(), "fill the input");

  const Peer sum = [](void* workspace, size_t& bytes, const float* from, float* to, cudaStream_t stream) {
    return cub::DeviceReduce::Sum(workspace, bytes, from, to, kCount, stream);
  };
  const Peer scan = [](void* workspace, size_t& bytes, const float* from, float* to, cudaStream_t stream) {
    return cub::DeviceScan::InclusiveSum(workspace, bytes, from, to, kCount, stream);
  };
  const bool sums_agree = compare(*context, "sum", ir::Reduce{}, sum, x);
  return compare(*context, "scan", ir::Scan{}, scan, x) && sums_agree ? 0 : 1;
}

}  // namespace
}  // namespace darter

int main() try { return darter::compare_both(); } catch (const darter::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
