#include "vision/inputs.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/format.h"

namespace darter::vision {
namespace {

constexpr std::string_view kSizesInput = "orig_target_sizes";
constexpr std::string_view kMaskInput = "pixel_mask";
constexpr int64_t kMaxFixedBatch = 4096;
constexpr int kUsualClip = 16;

bool is_colour_count(int64_t extent) { return extent == 1 || extent == 3; }

// Empty if it is no picture and no clip.
std::string axes_of(const Shape& shape) {
  if (shape.size() == 3) return shape[0] == 3 ? "CHW" : "";
  if (shape.size() == 4) {
    if (!is_colour_count(shape[1]) && is_colour_count(shape[3])) return "NHWC";
    return shape[1] < 0 || is_colour_count(shape[1]) ? "NCHW" : "";
  }
  if (shape.size() != 5) return "";
  return shape[1] == 3 ? "NCTHW" : shape[2] == 3 ? "NTCHW" : shape[4] == 3 ? "NTHWC" : "";
}

}  // namespace

Inputs::Inputs(const onnx::Header& header) : signatures_(header.inputs) {
  const auto is_image = [](const onnx::Signature& input) {
    return input.name != kSizesInput && input.name != kMaskInput;
  };
  if (std::count_if(signatures_.begin(), signatures_.end(), is_image) != 1) {
    std::string names;
    for (const onnx::Signature& input : signatures_) names += (names.empty() ? "" : ", ") + input.name;
    fail("the model must take one image, but its inputs are [{}]; `darter infer` feeds any tensors", names);
  }
  image_ = std::find_if(signatures_.begin(), signatures_.end(), is_image) - signatures_.begin();
  const onnx::Signature& image = signatures_[image_];

  const Shape shape = image.has_shape ? image.shape : Shape(4, -1);
  axes_ = axes_of(shape);
  if (axes_.empty() || (!is_float(image.dtype) && image.dtype != DType::u8) ||
      std::count(shape.begin(), shape.end(), 0) > 0) {
    fail(
        "the input {} is {} {}, but pictures need a float or u8 input of rank 4 with 1 or 3 channels, and "
        "clips "
        "one of rank 5; `darter infer` feeds any tensors",
        image.name, name_of(image.dtype), to_string(shape));
  }
  const auto extent = [&](char axis) {
    return axes_.find(axis) == std::string::npos ? 1 : std::max<int64_t>(shape[axes_.find(axis)], 0);
  };
  if (std::max(extent('N'), extent('T')) > kMaxFixedBatch ||
      std::max(extent('H'), extent('W')) > kMaxInputSide) {
    fail("the input {} is {}, but the limits are a batch of {} and sides of {}", image.name, to_string(shape),
         kMaxFixedBatch, kMaxInputSide);
  }
  const auto fixed = [&](char axis) { return static_cast<int>(extent(axis)); };
  batch_ = fixed('N');
  size_ = {fixed('W'), fixed('H')};
  if (fixed('C') > 0) channels_ = fixed('C');
  clip_length_ = fixed('T') > 0 ? fixed('T') : kUsualClip;
  for (const onnx::Signature& other : signatures_) {
    if (batch_ == 0 && !other.shape.empty() && other.shape[0] == 1) batch_ = 1;
  }
}

bool Inputs::has_pixel_mask() const {
  return std::any_of(signatures_.begin(), signatures_.end(),
                     [](const onnx::Signature& input) { return input.name == kMaskInput; });
}

Shape Inputs::shape_as(std::string_view axes, int batch, Size size) const {
  const int extents[] = {batch, clip_length_, size.height, size.width, channels_};
  Shape shape;
  for (const char axis : axes) shape.push_back(extents[std::string_view("NTHWC").find(axis)]);
  return shape;
}

std::vector<onnx::Binding> Inputs::bind(int batch, Size size) const {
  std::vector<onnx::Binding> bindings;
  for (const onnx::Signature& input : signatures_) {
    if (input.name == kSizesInput) {
      // Given the input's own size, the model leaves its boxes in the input's pixels, as the other layouts
      // do.
      const Array sizes = Array::of({2}, std::vector{size.width, size.height}).view({batch, 2}, {0, 1});
      bindings.push_back({sizes.shape(), sizes.to(input.dtype)});
    } else if (input.name == kMaskInput) {
      Shape shape{batch, size.height, size.width};
      for (size_t axis = 1; axis < 3 && input.shape.size() == 3; ++axis) {
        if (input.shape[axis] > 0) shape[axis] = input.shape[axis];
      }
      bindings.push_back({shape, Array::full(input.dtype, shape, 1)});
    } else {
      bindings.push_back({shape_as(axes_, batch, size)});
    }
  }
  return bindings;
}

std::vector<onnx::Binding> Inputs::bind(const Array& pixels) const {
  const Size size{static_cast<int>(pixels.shape()[2]), static_cast<int>(pixels.shape()[1])};
  std::vector<onnx::Binding> bindings = bind(std::max(batch_, 1), size);
  const Array values = pixels.clone();
  if (dtype() == DType::u8) {
    for (float& value : values.values<float>()) value = std::nearbyint(std::clamp(value, 0.0F, 255.0F));
  }
  Strides strides;
  for (const char axis : axes_)
    strides.push_back(axis == 'H' ? values.strides()[1] : axis == 'W' ? channels_ : axis == 'C' ? 1 : 0);
  bindings[image_].value = values.view(bindings[image_].shape, strides).to(dtype());
  return bindings;
}

void Inputs::replace(ref::Builder& builder, const std::vector<onnx::Binding>& bindings, DType dtype) const {
  ir::Graph& graph = builder.graph();
  const std::vector<ir::Port> old_inputs = std::exchange(graph.inputs, {});
  std::vector<ir::Node> old_nodes = std::exchange(graph.nodes, {});

  const Shape& declared = bindings[image_].shape;
  const auto extent = [&](char axis) { return static_cast<int>(declared[axes_.find(axis)]); };
  const std::string axes = axes_.size() == 5 ? "NTHWC" : "NHWC";
  const Shape shape = shape_as(axes, axes_[0] == 'N' ? extent('N') : 1, {extent('W'), extent('H')});
  builder.set_origins({old_inputs[image_].name});
  ir::ValueId image = graph.add_input({dtype, shape}, old_inputs[image_].name);
  if (this->dtype() == DType::u8)
    image = builder.map(ir::Fn::round, {builder.map(ir::Fn::clip, {image}, 0, 255)});
  // A model's f16 input is widened at once, so rounding to it would only lose bits.
  image = builder.cast(image,
                       this->dtype() == DType::f64 || !is_float(this->dtype()) ? this->dtype() : DType::f32);
  std::vector<int> order;
  for (const char axis : axes_[0] == 'N' ? axes_ : 'N' + axes_)
    order.push_back(static_cast<int>(axes.find(axis)));
  image = builder.reshape(builder.transpose(image, order), declared);

  // Whatever follows from the other inputs alone is folded on the way.
  std::vector<ir::ValueId> renamed(graph.values.size());
  for (ir::ValueId id = 0; id < renamed.size(); ++id) renamed[id] = id;
  for (size_t i = 0; i < old_inputs.size(); ++i) {
    renamed[old_inputs[i].value] = i == image_ ? image : builder.constant(bindings[i].value);
  }
  for (ir::Node& node : old_nodes) {
    for (ir::ValueId& input : node.inputs) input = renamed[input];
    if (std::all_of(node.inputs.begin(), node.inputs.end(),
                    [&](ir::ValueId id) { return bool(graph.constant(id)); })) {
      const std::vector<ir::ValueId> folded = builder.add_all(node.op, node.inputs);
      for (size_t i = 0; i < folded.size(); ++i) renamed[node.outputs[i]] = folded[i];
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
  for (ir::Port& output : graph.outputs) output.value = renamed[output.value];
}

}  // namespace darter::vision
