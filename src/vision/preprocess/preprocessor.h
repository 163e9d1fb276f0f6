#pragma once

#include <span>
#include <vector>

#include "base/picture.h"
#include "plan/device.h"
#include "vision/preprocess/tables.h"

namespace darter::vision {

// Turns batches of pictures into a model's input on either device. One batch must be done before the next is
// queued, since that may overwrite its tables.
class Preprocessor {
 public:
  Preprocessor(plan::Context& context, const Recipe& recipe);

  // Queues the work on the compute lane. The geometries share one input size. The output is dense NHWC, of
  // f32 on a CPU and of any type of activations on a GPU.
  void run(std::span<const Picture> pictures, std::span<const Geometry> geometries, DType dtype,
           void* output);

 private:
  const float* upload_tables();

  plan::Context& context_;
  Filter filter_;
  Normalisation normalisation_;
  Tables tables_;
  std::vector<Resampling> resamplings_;

  plan::Buffer staged_tables_, device_tables_;
  size_t capacity_ = 0, uploaded_ = 0;  // In bytes.
};

// One picture in host memory to f32 or u8, on the calling thread.
void preprocess_on_host(const Picture& picture, const Recipe& recipe, DType dtype, void* output);

}  // namespace darter::vision
