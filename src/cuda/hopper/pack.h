// Weights in the forms in which the tensor-core kernels read them.
#pragma once

#include <string>
#include <vector>

#include "cuda/hopper/problem.h"

namespace darter::cuda {

// Appends what identifies a Conv's weights, scale and bias.
void append_weights_key(std::string& key, const ir::Graph& graph, const ir::Node& node);

// Gives one filter at a time as [R, S, C / groups] in the node's 16-bit type, with its scale multiplied in.
class FilterReader {
 public:
  FilterReader(const ir::Graph& graph, const ir::Node& node);
  const uint16_t* read(int filter);

 private:
  Array weights_;
  std::vector<float> scales_, wide_;
  std::vector<uint16_t> narrow_;
  DType dtype_;
};

struct PackedGemm {
  plan::Buffer weights, bias;  // See GemmArguments.
};

PackedGemm pack_gemm(Constants& constants, const ir::Graph& graph, const GemmProblem& problem);

}  // namespace darter::cuda
