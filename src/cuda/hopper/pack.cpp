#include "cuda/hopper/pack.h"

#include <algorithm>

#include "base/format.h"
#include "cuda/hopper/gemm.h"

namespace darter::cuda {
namespace {

// `steps` is this source's part of the packed weights, already zero.
void pack_source(const ir::Graph& graph, const ConvView& conv, int padded_filters, uint16_t* steps) {
  FilterReader reader(graph, graph.nodes[conv.index]);
  const int taps = conv.steps() / conv.blocks;

  for (int filter = 0; filter < conv.out.c; ++filter) {
    const uint16_t* from = reader.read(filter);
    const int begin = conv.channel_in_tile(filter, kGroupedTile);
    const int end = begin + conv.group_channels;
    for (int tap = 0; tap < taps; ++tap) {
      // The swizzle moves runs of eight channels.
      for (int channel = begin; channel < end;) {
        const int count = std::min(8 - channel % 8, end - channel);
        const int64_t row = int64_t{tap * conv.blocks + channel / kStepChannels} * padded_filters + filter;
        uint16_t* to = steps + row * kStepChannels + (channel % kStepChannels ^ filter % 8 * 8);
        count == 8 ? std::copy_n(from, 8, to) : std::copy_n(from, count, to);
        from += count;
        channel += count;
      }
    }
  }
}

Array pack_weights(const ir::Graph& graph, const GemmProblem& problem) {
  const int64_t step_elements = int64_t{problem.padded_filters()} * kStepChannels;
  // A tile that overhangs the last filter reads on into the next step, or into this margin.
  const int64_t margin = int64_t{kWidestTile} * kStepChannels;
  const Array packed(DType::f16, {problem.steps() * step_elements + margin});
  std::memset(packed.data(), 0, packed.bytes());
  auto* steps = reinterpret_cast<uint16_t*>(packed.data());
  for (const ConvView& source : problem.sources) {
    pack_source(graph, source, problem.padded_filters(), steps);
    steps += source.steps() * step_elements;
  }
  return packed;
}

Array pack_bias(const ir::Graph& graph, const GemmProblem& problem) {
  const Array packed = Array::full(DType::f32, {problem.filters() + kWidestTile}, 0);
  float* sums = packed.values<float>().data();
  for (const ConvView& source : problem.sources) {
    const std::vector<float> bias =
        graph.constant(graph.nodes[source.index].inputs[ir::Conv::kBias]).floats();
    std::transform(bias.begin(), bias.end(), sums, sums, std::plus());
  }
  return packed;
}

}  // namespace

void append_weights_key(std::string& key, const ir::Graph& graph, const ir::Node& node) {
  key += text(" {} {} ", name_of(node.precision), node.as<ir::Conv>()->groups);
  for (const int input : {ir::Conv::kWeights, ir::Conv::kScale, ir::Conv::kBias}) {
    graph.constant(node.inputs[input]).append_key(key);
  }
}

FilterReader::FilterReader(const ir::Graph& graph, const ir::Node& node)
    : weights_(graph.constant(node.inputs[ir::Conv::kWeights])),
      scales_(graph.constant(node.inputs[ir::Conv::kScale]).floats()),
      wide_(weights_.size() / weights_.shape()[0]),
      narrow_(wide_.size()),
      dtype_(storage_type(node.precision)) {}

const uint16_t* FilterReader::read(int filter) {
  weights_.rows(filter, filter + 1).copy_to(DType::f32, wide_.data());
  const float scale = scales_[filter];
  for (float& value : wide_) value *= scale;
  const Shape shape{static_cast<int64_t>(wide_.size())};
  Array::borrow(DType::f32, shape, wide_.data(), nullptr).copy_to(dtype_, narrow_.data());
  return narrow_.data();
}

PackedGemm pack_gemm(Constants& constants, const ir::Graph& graph, const GemmProblem& problem) {
  std::string key;
  for (const ConvView& source : problem.sources) append_weights_key(key, graph, graph.nodes[source.index]);
  return {constants.get("hopper weights" + key, [&] { return pack_weights(graph, problem); }),
          constants.get("hopper bias" + key, [&] { return pack_bias(graph, problem); })};
}

}  // namespace darter::cuda
