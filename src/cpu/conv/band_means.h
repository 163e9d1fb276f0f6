// Each channel's mean over an image, gathered while the tasks that write the image have it in their caches.
#pragma once

#include <memory>

#include "cpu/operation.h"

namespace darter::cpu {

// Every band of lines has sums of its own, which are added in order at the end. So the result does not depend
// on which thread ran first.
class BandMeans {
 public:
  BandMeans(ir::ValueId result, int64_t images, int64_t bands, int64_t pixels, int64_t channels)
      : result_(result),
        images_(images),
        bands_(bands),
        pixels_(pixels),
        channels_(channels),
        sums_(std::make_shared<std::vector<float>>(images * bands * channels)) {}

  // Keeps a task's sums, of the given channels.
  void keep(int64_t image, int64_t band, Range channels, const float* sums) const {
    std::copy_n(sums, channels.size(), sums_->data() + (image * bands_ + band) * channels_ + channels.begin);
  }

  // Writes the means, once every task has run.
  void operator()(const Frame& frame) const {
    for (int64_t image = 0; image < images_; ++image) {
      float* means = frame.at(result_) + image * channels_;
      const Source sums{sums_->data() + image * bands_ * channels_, channels_};
      frame.kernels.fold_columns(Fold::sum, sums, bands_, channels_, means);
      for (int64_t channel = 0; channel < channels_; ++channel) means[channel] /= static_cast<float>(pixels_);
    }
  }

 private:
  ir::ValueId result_;
  int64_t images_, bands_, pixels_, channels_;
  std::shared_ptr<std::vector<float>> sums_;  // [image][band][channel]
};

}  // namespace darter::cpu
