#include "cuda/common/weights.h"

#include <algorithm>
#include <numeric>

#include "base/format.h"

namespace darter::cuda {
namespace {

// A MatMul's filters are its columns, and reading them one by one would fetch each cache line many times.
Array by_filter(const Array& weights) { return weights.strides()[0] == 1 ? weights.dense() : weights; }

}  // namespace

plan::Buffer derived_constant(Binder& binder, std::string form, const std::vector<Array>& sources,
                              const std::function<Array()>& make) {
  form += '\0';
  for (const Array& source : sources) source.append_key(form);
  return binder.constants().get(form, make);
}

plan::Buffer float_constant(Binder& binder, const Array& source) {
  return derived_constant(binder, "f32", {source}, [&] { return source.to(DType::f32); });
}

plan::Buffer summed_bias(Binder& binder, const ConvSite& first, const ConvSite& second) {
  return derived_constant(binder, "summed bias", {first.bias(), second.bias()}, [&] {
    Array sum(DType::f32, first.bias().shape());
    std::ranges::transform(first.bias().floats(), second.bias().floats(), sum.values<float>().begin(),
                           std::plus());
    return sum;
  });
}

FilterReader::FilterReader(const ConvSite& conv)
    : weights_(by_filter(conv.weights())),
      scales_(conv.op().integer ? std::vector<float>(conv.sizes().k, 1) : conv.scale().floats()),
      wide_(weights_.size() / weights_.shape()[0]),
      dtype_(conv.storage()) {}

void FilterReader::take_in_norm(const ConvSite& conv) {
  const std::optional<Site> norm = conv.norm();
  if (!norm) return;
  norm_scales_ = norm->input(ir::Norm::kScale).constant().floats();
  centres_ = norm->op<ir::Norm>().centred;
}

std::span<const float> FilterReader::floats(int filter) {
  weights_.rows(filter, filter + 1).copy_to(DType::f32, wide_.data());
  const float scale = scales_[filter];
  for (float& value : wide_) value *= scale;
  for (size_t i = 0; i < norm_scales_.size(); ++i) wide_[i] *= norm_scales_[i];
  if (centres_) {
    const float mean = std::reduce(wide_.begin(), wide_.end()) / static_cast<float>(wide_.size());
    for (float& value : wide_) value -= mean;
  }
  return wide_;
}

const uint16_t* FilterReader::narrowed(int filter) {
  narrow_.resize(floats(filter).size());
  Array::borrow(DType::f32, {std::ssize(wide_)}, wide_.data(), nullptr).copy_to(dtype_, narrow_.data());
  return narrow_.data();
}

std::vector<float> bias_through_norm(const ConvSite& conv) {
  std::vector<float> bias = conv.bias().floats();
  if (const std::optional<Site> norm = conv.norm()) {
    const std::vector<float> shifts = norm->input(ir::Norm::kBias).constant().floats();
    FilterReader reader(conv);
    for (int filter = 0; filter < bias.size(); ++filter)
      bias[filter] +=
          std::transform_reduce(shifts.begin(), shifts.end(), reader.floats(filter).begin(), 0.0F);
  }
  return bias;
}

Array scaled_weights(const ConvSite& conv) {
  const int64_t filters = conv.sizes().k;
  Array result(DType::f32, {filters, conv.weights().size() / filters});
  FilterReader reader(conv);
  float* to = result.values<float>().data();
  for (int filter = 0; filter < filters; ++filter) to = std::ranges::copy(reader.floats(filter), to).out;
  return result;
}

Array padded(const Array& matrix, int64_t rows, int64_t columns) {
  const std::vector<float> values = matrix.floats();
  Array result = Array::full(DType::f32, {rows, columns}, 0);
  const int64_t width = matrix.shape()[1];
  for (int64_t row = 0; row < matrix.shape()[0]; ++row) {
    std::copy_n(&values[row * width], width, &result.values<float>()[row * columns]);
  }
  return result;
}

plan::Buffer derived_weights(Binder& binder, const ConvSite& conv, const std::string& form,
                             const std::function<Array()>& make) {
  return derived_constant(binder, text("{} {} {}", form, name_of(conv.storage()), conv.op().groups),
                          {conv.weights(), conv.scale()}, make);
}

plan::Buffer packed_weights(Binder& binder, const ConvSite& conv, const std::string& form,
                            const std::function<Array(const Array&)>& pack) {
  return derived_weights(binder, conv, form, [&] { return pack(scaled_weights(conv)); });
}

}  // namespace darter::cuda
