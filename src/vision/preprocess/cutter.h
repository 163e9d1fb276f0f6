#pragma once

#include <span>
#include <vector>

#include "plan/device.h"
#include "vision/region.h"

namespace darter::vision {

// Makes pictures of regions, on either device. One batch must be done before the next is queued.
class Cutter {
 public:
  explicit Cutter(plan::Context& context) : context_(context) {}

  // Replaces each picture by its region, where that is not null. A window stays where it lies, and the others
  // are resampled on the compute lane.
  void cut(std::span<Picture> pictures, std::span<const Region* const> regions);

 private:
  plan::Context& context_;
  plan::Buffer patches_;
  size_t capacity_ = 0;
};

// The same for a picture in host memory, on the calling thread. The result may lie in `storage`.
Picture cut_on_host(const Picture& picture, const Region& region, std::vector<uint8_t>& storage);

}  // namespace darter::vision
