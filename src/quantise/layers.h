// The layers of an ONNX file that can run in 8 bits, and how its tensors are connected.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "onnx/file/file.h"

namespace darter::quantise {

enum class Format : uint8_t { int8, f8 };

// A Conv, Gemm or MatMul with constant weights.
struct Layer {
  const onnx::Node* node;
  Array weights;    // As they lie in the file.
  int filter_axis;  // Of the weights.
  int64_t groups = 1;
  Array bias;  // Empty unless it is a constant input of the node, with one element for each filter.

  std::string input() const { return std::string(node->inputs[0]); }
  bool is_conv() const { return node->type == "Conv"; }
  int64_t filters() const { return weights.shape()[filter_axis]; }
  int64_t group_channels() const { return weights.shape()[1 - filter_axis]; }
  int64_t taps() const { return weights.size() / filters() / group_channels(); }
  // As [filters][channels of a group][taps].
  std::vector<float> by_filter() const;
};

// It points into the file, which must outlive it.
class Network {
 public:
  // Fails if the file is quantised already, or too old to hold quantised operators.
  Network(const onnx::File& file, Format format);
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;

  // Its nodes read past any Identity.
  const onnx::File& file() const { return file_; }
  Format format() const { return format_; }
  const std::vector<Layer>& layers() const { return layers_; }
  // Null for an input or a constant.
  const onnx::Node* producer(onnx::Name tensor) const;
  const std::vector<const onnx::Node*>& readers(onnx::Name tensor) const;

  // The layer whose epilogue could write the tensor, or -1.
  int layer_that_writes(onnx::Name tensor) const;
  // Whether it is a rectified convolution or its max-pool, whose scales can take a factor for each channel
  // in.
  bool absorbs_factors(onnx::Name tensor) const;
  // The results of layers that the tensor is cut, joined or picked from. If they share its grid, those layers
  // write its u8 themselves.
  std::vector<onnx::Name> sources_of(onnx::Name tensor) const;

 private:
  Array constant(onnx::Name tensor) const;

  const onnx::File file_;
  Format format_;
  std::map<onnx::Name, Array> initializers_;
  std::map<onnx::Name, const onnx::Node*> producers_;
  std::map<onnx::Name, std::vector<const onnx::Node*>> readers_;
  std::vector<Layer> layers_;
};

}  // namespace darter::quantise
