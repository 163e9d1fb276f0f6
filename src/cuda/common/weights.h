// Constants in the forms in which the kernels read them.
#pragma once

#include <span>

#include "cuda/common/conv.h"

namespace darter::cuda {

// The device copy of what `make` derives from `sources`. `form` must tell apart the ways of deriving it.
plan::Buffer derived_constant(Binder& binder, std::string form, const std::vector<Array>& sources,
                              const std::function<Array()>& make);
// A constant as dense f32.
plan::Buffer float_constant(Binder& binder, const Array& source);

// The sum of two convolutions' biases, as f32.
plan::Buffer summed_bias(Binder& binder, const ConvSite& first, const ConvSite& second);

template <class T>
const T* as(const plan::Buffer& buffer) {
  return reinterpret_cast<const T*>(buffer.get());
}

// Gives one filter at a time as [R, S, C / groups], with its scale multiplied in unless it is in 8 bits. Each
// lasts until the next.
class FilterReader {
 public:
  explicit FilterReader(const ConvSite& conv);
  // If the Conv reads through a Norm, multiplies the Norm's scale in. Taking the mean off the input is the
  // same as taking it off each filter.
  void take_in_norm(const ConvSite& conv);
  std::span<const float> floats(int filter);
  // In the node's 16-bit type.
  const uint16_t* narrowed(int filter);

 private:
  Array weights_;
  std::vector<float> scales_, norm_scales_, wide_;
  bool centres_ = false;
  std::vector<uint16_t> narrow_;
  DType dtype_;
};

// The bias, with what the filters make of the shifts of any Norm that the Conv reads through.
std::vector<float> bias_through_norm(const ConvSite& conv);

// All the filters, as dense f32 [K, R * S * C / groups].
Array scaled_weights(const ConvSite& conv);

// The device copy of what `make` derives from the weights and their scale. `form` must tell apart the ways of
// deriving it, other than by the node's precision and groups.
plan::Buffer derived_weights(Binder& binder, const ConvSite& conv, const std::string& form,
                             const std::function<Array()>& make);
// The same, for a `pack` that starts from scaled_weights().
plan::Buffer packed_weights(Binder& binder, const ConvSite& conv, const std::string& form,
                            const std::function<Array(const Array&)>& pack);

// A matrix with zeros added below and to the right.
Array padded(const Array& matrix, int64_t rows, int64_t columns);

// A view of a dense matrix.
inline Array transposed(const Array& matrix) {
  return matrix.view({matrix.shape()[1], matrix.shape()[0]}, {1, matrix.shape()[1]});
}

}  // namespace darter::cuda
