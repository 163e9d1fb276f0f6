#include "profile/inputs.h"

#include <algorithm>

#include "base/format.h"
#include "runtime/engine.h"

namespace darter::profile {
namespace {

constexpr int64_t kUsualImageSide = 224;
constexpr int64_t kLongestList = 16;

int64_t usual_extent(const Shape& declared, size_t axis) {
  if (declared.size() < 3) return 1;
  const bool channels_last = declared.back() == 1 || declared.back() == 3;
  return declared.size() == 4 && axis == 1 && !channels_last ? 3 : kUsualImageSide;
}

Shape fill_open_extents(const onnx::Signature& input, int batch, std::vector<std::string>& notes) {
  if (!input.has_shape)
    fail("the model does not give the shape of '{0}': add --shape {0}=1x3x224x224", input.name);
  Shape shape = input.shape;
  bool assumed = false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] >= 0) continue;
    shape[axis] = axis == 0 ? std::max(batch, 1) : usual_extent(input.shape, axis);
    assumed |= axis > 0;
  }
  if (assumed) {
    notes.push_back(text("the input '{}' is {}: taking {}; --shape sets another", input.name,
                         runtime::declared_shape(input), to_string(shape)));
  }
  return shape;
}

}  // namespace

StandIns choose_inputs(const onnx::Header& header, const ShapeRequest& request) {
  std::vector<const Shape*> given(header.inputs.size());
  for (const ShapeRequest::Named& named : request.shapes) {
    const bool only = named.input.empty() && given.size() == 1;
    given[only ? 0 : runtime::input_index(header, named.input)] = &named.shape;
  }

  StandIns result;
  for (size_t i = 0; i < given.size(); ++i) {
    const onnx::Signature& input = header.inputs[i];
    const Shape shape =
        given[i] != nullptr ? *given[i] : fill_open_extents(input, request.batch, result.notes);
    element_count(shape);
    result.bindings.push_back({shape, Array::full(input.dtype, {}, 1).view(shape, Strides(shape.size(), 0))});
  }
  const int64_t batch = batch_of(result.bindings);
  if (request.batch != 0 && request.batch != batch) {
    fail("cannot take a batch of {}: {}", request.batch,
         request.shapes.empty()
             ? text("the model's is fixed at {}; export it with a dynamic batch dimension", batch)
             : text("the shapes give {}; make them agree", batch));
  }
  return result;
}

void randomise(std::vector<onnx::Binding>& inputs) {
  uint64_t state = 0;
  for (onnx::Binding& input : inputs) {
    const DType dtype = input.value.dtype();
    const bool is_list = input.shape.size() <= 1 && input.value.size() <= kLongestList;
    if (is_list || (!is_float(dtype) && dtype != DType::u8 && dtype != DType::i8)) continue;
    const float scale = is_float(dtype) ? 1 : 128;
    const Array values(DType::f32, input.shape);
    for (float& value : values.values<float>()) {
      state = state * 6364136223846793005U + 1442695040888963407U;  // Knuth's linear congruence.
      value = static_cast<float>(static_cast<int32_t>(state >> 32)) * 0x1p-31F * scale;
    }
    input.value = values.to(dtype);
  }
}

int64_t batch_of(std::span<const onnx::Binding> inputs) {
  for (const onnx::Binding& input : inputs) {
    if (input.shape.size() > 1) return input.shape[0];
  }
  return 1;
}

}  // namespace darter::profile
