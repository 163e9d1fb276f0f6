// The seeded layers on which the cost models are fitted and judged.
#pragma once

#include <array>

#include "cuda/choice/choose.h"

namespace darter::costs {

// Each has constants of its own in cuda::Rates.
enum class Group : uint8_t { hopper, mma, depthwise, direct, chain };
inline constexpr std::array kGroupNames{"hopper", "mma", "depthwise", "direct", "chain"};

// After the large ones come small ones for the direct kernel, then windows at the batches of live video
// for the portable kernels, and then chains.
constexpr int kLargeLayers = 900, kFirstMiddleLayer = 1080, kFirstChain = 1200, kLayers = 1380;

// The variant of a chain that runs its layers as steps of their own.
inline constexpr std::string_view kApart = "apart";

// Drawn from its number alone, so a table of times needs to hold nothing else.
class Layer {
 public:
  explicit Layer(int number);

  Group group() const { return group_; }
  // A third of the layers are never fitted to.
  bool held_out() const { return held_out_; }
  cuda::Card adapt(cuda::Card card) const;
  // Copies of the layer that read one input. Each has its own weights, as in a model.
  ir::Graph graph(int copies) const;
  // The ways to run the whole of the first copy.
  cuda::Candidates candidates(const cuda::Card& card, const plan::Layout& layout) const;

 private:
  bool is_ordinary() const;
  void draw_chain(int number);
  ir::Graph chain_graph(int copies) const;

  Group group_;
  bool held_out_;
  Shape input_;
  int64_t filters_ = 0;
  ir::Conv conv_;
  bool expands_ = false;
  // Of a chain.
  int64_t shortcut_ = 0, tail_ = 0;
  bool on_hopper_ = false;
};

// What DARTER_CUDA_VARIANT calls it.
inline std::string variant_of(const cuda::Candidate& candidate) {
  return candidate.step.kernel.substr(0, candidate.step.kernel.find('+'));
}

}  // namespace darter::costs
