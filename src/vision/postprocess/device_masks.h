#pragma once

#include <optional>

#include "plan/device.h"
#include "vision/preprocess/recipe.h"

namespace darter::vision {

// Makes one batch's instance masks on a GPU, so that only their runs are downloaded, and not the prototypes.
class DeviceMasks {
 public:
  explicit DeviceMasks(plan::Context& context) : context_(context) {}

  // Queues the work on the compute lane. The outputs are those of a segmenting detector.
  void queue(std::span<const ir::Type> types, std::span<void* const> outputs,
             std::span<const Geometry> geometries, float min_score);
  void download();
  // What stands for one picture's prototypes among its outputs. Nothing if it has too many runs.
  std::optional<Array> runs_of(int picture) const;

 private:
  plan::Context& context_;
  plan::Buffer on_device_, on_host_;
  size_t capacity_ = 0, list_bytes_ = 0, pictures_ = 0;
};

}  // namespace darter::vision
