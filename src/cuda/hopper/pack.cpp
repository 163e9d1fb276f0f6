#include "cuda/hopper/pack.h"

#include <algorithm>

#include "base/format.h"
#include "cuda/common/weights.h"
#include "cuda/hopper/gemm.h"

namespace darter::cuda {
namespace {

// `steps` is this term's part of the packed weights, already zero.
void pack_term(const GemmTerm& conv, int padded_filters, uint16_t* steps) {
  FilterReader reader(conv);
  reader.take_in_norm(conv);
  const int taps = conv.steps() / conv.tap_steps();

  for (int filter = 0; filter < conv.sizes().k; ++filter) {
    const uint16_t* from = reader.narrowed(filter);
    const int begin = channel_in_tile(conv, filter, kGroupedTile);
    const int end = begin + conv.group_channels();
    for (int tap = 0; tap < taps; ++tap) {
      // The swizzle moves runs of eight channels.
      for (int channel = begin; channel < end;) {
        const int count = std::min(8 - channel % 8, end - channel);
        const int64_t row =
            int64_t{tap * conv.tap_steps() + channel / kStepChannels} * padded_filters + filter;
        uint16_t* to = steps + row * kStepChannels + (channel % kStepChannels ^ filter % 8 * 8);
        count == 8 ? std::copy_n(from, 8, to) : std::copy_n(from, count, to);
        from += count;
        channel += count;
      }
    }
  }
}

Array pack_weights(const GemmProblem& problem) {
  const int64_t step_elements = int64_t{problem.padded_filters()} * kStepChannels;
  // A tile that overhangs the last filter reads on into the next step, or into this margin.
  const int64_t margin = int64_t{kWidestTile} * kStepChannels;
  const Array packed(DType::f16, {problem.steps() * step_elements + margin});
  std::memset(packed.data(), 0, packed.bytes());
  auto* steps = reinterpret_cast<uint16_t*>(packed.data());
  for (const GemmTerm& term : problem.terms) {
    pack_term(term, problem.padded_filters(), steps);
    steps += term.steps() * step_elements;
  }
  return packed;
}

Array pack_bias(const GemmProblem& problem) {
  const Array packed = Array::full(DType::f32, {problem.filters() + kWidestTile}, 0);
  float* sums = packed.values<float>().data();
  for (const GemmTerm& term : problem.terms) {
    const std::vector<float> bias = bias_through_norm(term);
    std::transform(bias.begin(), bias.end(), sums, sums, std::plus());
  }
  return packed;
}

}  // namespace

PackedGemm pack_gemm(Binder& binder, const GemmProblem& problem) {
  std::vector<Array> weights, biases;
  for (const GemmTerm& term : problem.terms) {
    binder.use(term.source().id());
    weights.insert(weights.end(), {term.weights(), term.scale()});
    biases.push_back(term.bias());
  }
  const GemmTerm& last = problem.last();
  std::string form = text("hopper {} {}", name_of(last.storage()), last.op().groups);
  std::string bias_form = "hopper bias";
  if (const std::optional<Site> norm = last.norm()) {
    form += norm->op<ir::Norm>().centred ? " centred" : " normed";
    bias_form += " normed";
    biases.insert(biases.end(), {last.weights(), last.scale(), norm->input(ir::Norm::kBias).constant()});
    weights.push_back(norm->input(ir::Norm::kScale).constant());
  }
  return {derived_constant(binder, form, weights, [&] { return pack_weights(problem); }),
          {binder, last, derived_constant(binder, bias_form, biases, [&] { return pack_bias(problem); }),
           problem.residual}};
}

}  // namespace darter::cuda
