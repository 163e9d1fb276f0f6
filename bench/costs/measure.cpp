// Prints "LAYER VARIANT MICROSECONDS" for each way to run each layer of the sweep. It needs a Hopper card. An
// argument keeps to one group of kernels: hopper, mma, depthwise, direct or chain.
//
// A variant is timed as a model would run it: several launches in one graph, each with weights that are not
// in L2.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>

#include "cuda/error.h"
#include "cuda/program.h"
#include "layers.h"

namespace darter::costs {
namespace {

using plan::Lane;

constexpr int kCopies = 8, kRepeats = 3;
constexpr size_t kTensorBytes = 200'000'000;  // The largest. It is also several times the size of L2.
// Variants that are estimated to be this many times slower than the best are not worth the card's time.
constexpr double kHopeless = 4;

class Bench {
 public:
  Bench() {
    pools_->watch(lanes_);
    std::vector<Half> noise(kTensorBytes / 2);
    std::minstd_rand random(1);
    for (Half& value : noise) value.bits = (random() & 0x87ff) | 0x3800;  // From 0.5 to 2, of either sign.
    for (plan::Buffer& tensor : tensors_) {
      tensor = pools_->allocate(kTensorBytes, plan::Residence::device);
      lanes_->copy(tensor.get(), noise.data(), kTensorBytes, Lane::compute);
    }
    lanes_->wait(Lane::compute);
  }

  void measure(int number) {
    const Layer layer(number);
    const cuda::Card card = layer.adapt(gpu_.card());
    const ir::Graph graph = layer.graph(kCopies);
    const auto layout = cuda::lay_out_for(card, graph);
    const cuda::Candidates candidates = layer.candidates(card, *layout);
    if (candidates.empty()) return;
    const double best = std::ranges::min(candidates, {}, &cuda::Candidate::microseconds).microseconds;
    cuda::Workspace workspace(lanes_, *pools_);
    for (const cuda::Candidate& candidate : candidates) {
      if (candidate.microseconds > kHopeless * best) continue;
      const std::string variant = variant_of(candidate);
      cuda::Card told = card;
      if (variant == kApart) told.rates.chain.launch_us = INFINITY;
      const auto program = cuda::make_program(workspace, cuda::choose_kernels(told, graph, variant, 1));
      std::printf("%d %s %.3f\n", number, variant.c_str(), microseconds_of(*program));
    }
    std::fflush(stdout);
  }

 private:
  double microseconds_of(plan::Program& program) {
    const std::array<const void*, 2> inputs{tensors_[0].get(), tensors_[1].get()};
    std::vector<void*> outputs(program.schedule().layout.graph.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = tensors_[2 + i % 2].get();
    program.run(inputs, outputs);
    std::array<double, kRepeats> times{};
    for (double& time : times) {
      cuda::check(cudaMemsetAsync(tensors_[4].get(), 0, kTensorBytes, lanes_->stream(Lane::compute)),
                  "empty L2");
      start_->record(Lane::compute);
      program.run(inputs, outputs);
      end_->record(Lane::compute);
      end_->wait();
      time = end_->milliseconds_since(*start_) * 1000 / kCopies;
    }
    std::ranges::sort(times);
    return times[kRepeats / 2];
  }

  const cuda::Gpu gpu_{0};
  const cuda::Gpu::Current current_{gpu_};
  const std::shared_ptr<cuda::Lanes> lanes_ = std::make_shared<cuda::Lanes>(gpu_);
  const std::shared_ptr<cuda::Pools> pools_ = std::make_shared<cuda::Pools>(gpu_);
  const std::unique_ptr<plan::Event> start_ = lanes_->make_event(), end_ = lanes_->make_event();
  std::array<plan::Buffer, 5> tensors_;  // Two inputs, two outputs, and one that empties L2.
};

}  // namespace
}  // namespace darter::costs

int main(int count, char** arguments) try {
  darter::costs::Bench bench;
  for (int number = 0; number < darter::costs::kLayers; ++number) {
    const std::string_view group =
        darter::costs::kGroupNames[static_cast<int>(darter::costs::Layer(number).group())];
    if (count < 2 || group == arguments[1]) bench.measure(number);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
