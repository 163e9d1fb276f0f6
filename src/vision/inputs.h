// A model's inputs, as a task feeds them.
#pragma once

#include <vector>

#include "onnx/model.h"
#include "ref/builder.h"
#include "vision/preprocess/recipe.h"

namespace darter::vision {

class Inputs {
 public:
  // Fails unless the model takes one image, and besides it only what follows from the image's size.
  explicit Inputs(const onnx::Header& header);

  // Each is zero where the model leaves it open.
  int batch() const { return batch_; }
  Size size() const { return size_; }

  // The frames that it takes at once: more than one for a video classifier.
  int clip_length() const { return clip_length_; }

  bool has_pixel_mask() const;
  int channels() const { return channels_; }
  DType dtype() const { return signatures_[image_].dtype; }

  std::vector<onnx::Binding> bind(int batch, Size size) const;
  // With every input's elements, for f32 pixels [1, H, W, C] that fill the batch.
  std::vector<onnx::Binding> bind(const Array& pixels) const;
  // Leaves a graph that was lowered for those bindings with a single input: NHWC pictures of this type, or
  // NTHWC clips.
  void replace(ref::Builder& builder, const std::vector<onnx::Binding>& bindings, DType dtype) const;

 private:
  // Of the image, with its axes in this order.
  Shape shape_as(std::string_view axes, int batch, Size size) const;

  std::vector<onnx::Signature> signatures_;
  size_t image_ = 0;
  std::string axes_;  // Of the image, as in "NCHW". T stands for the frames of a clip.
  int batch_ = 0, channels_ = 3, clip_length_ = 1;
  Size size_;
};

}  // namespace darter::vision
