#include "onnx/ops/window.h"

#include <algorithm>

namespace darter::onnx {

int64_t WindowAxis::output_extent(int64_t input_extent) const {
  const int64_t padded = input_extent + pad_begin + pad_end;
  if (padded < reach())
    fail("a window of {} does not fit into a padded size of {}; use a larger input", reach(), padded);
  return (padded - reach()) / stride + 1;
}

Shape spatial_attribute(const Call& call, Name name, int64_t fallback, int per_axis) {
  const size_t count = (call.shape(0, 3).size() - 2) * per_axis;
  Shape values = call.integers(name, Shape(count, fallback));
  if (values.size() != count) {
    fail("{} is {}, but the input {} needs {} entries", name, to_string(values), to_string(call.shape(0)),
         count);
  }
  return values;
}

WindowAxes read_window(const Call& call, const Shape& kernel) {
  const Shape strides = spatial_attribute(call, "strides", 1);
  const Shape dilations = spatial_attribute(call, "dilations", 1);
  const Shape pads = spatial_attribute(call, "pads", 0, 2);
  if (call.integers("kernel_shape", kernel) != kernel || kernel.size() != strides.size()) {
    fail("a kernel of {} does not agree with kernel_shape or the input {}", to_string(kernel),
         to_string(call.shape(0)));
  }
  WindowAxes window;
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    window.push_back({bounded(kernel[axis], 1, "kernel_shape"), bounded(strides[axis], 1, "strides"),
                      bounded(dilations[axis], 1, "dilations"), bounded(pads[axis], 0, "pads"),
                      bounded(pads[axis + kernel.size()], 0, "pads")});
    bounded(window.back().reach(), 1, "the dilated kernel");
  }
  return window;
}

void apply_auto_pad(const Call& call, WindowAxes& window) {
  const Name mode = call.string("auto_pad", "NOTSET");
  if (mode == "NOTSET") return;
  for (size_t index = 0; index < window.size(); ++index) {
    WindowAxis& axis = window[index];
    const int64_t extent = call.shape(0)[index + 2];
    const int64_t needed = (ceil_div(extent, axis.stride) - 1) * axis.stride + axis.reach() - extent;
    const int64_t total = mode == "VALID" ? 0 : std::max<int64_t>(needed, 0);
    axis.pad_begin = mode == "SAME_LOWER" ? total - total / 2 : total / 2;
    axis.pad_end = total - axis.pad_begin;
  }
}

ir::Window to_primitive(const WindowAxes& window) {
  ir::Window result;
  for (size_t index = 0; index < window.size(); ++index) {
    const size_t axis = index + 2 - window.size();
    result.size[axis] = static_cast<int>(window[index].size);
    result.stride[axis] = static_cast<int>(window[index].stride);
    result.dilation[axis] = static_cast<int>(window[index].size == 1 ? 1 : window[index].dilation);
    result.pad_begin[axis] = static_cast<int>(window[index].pad_begin);
    result.pad_end[axis] = static_cast<int>(window[index].pad_end);
  }
  return result;
}

}  // namespace darter::onnx
