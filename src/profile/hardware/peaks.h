// The limits of a device, measured by kernels that do nothing else.
#pragma once

#include <map>
#include <optional>

#include "plan/device.h"

namespace darter::profile {

struct Peaks {
  // In bytes a second, between the host and a GPU.
  struct Transfers {
    double pinned_upload, pinned_download, pageable_upload, pageable_download;
  };

  // A second. A precision for which the device has no instructions of its own is absent.
  std::map<Precision, double> flops;
  double bytes_per_second = 0;  // Of the main memory: reads and writes together.
  double step_ms = 0;           // What a step with next to no work takes.
  std::optional<Transfers> transfers;

  double flops_at(Precision precision) const {
    return flops.at(flops.contains(precision) ? precision : Precision::f32);
  }
};

// Arithmetic in f32, in the device's 16-bit precision and in `precision`; memory; the cost of a step.
Peaks measure_peaks(plan::Context& context, Precision precision);
// Every precision, and the transfers too.
Peaks measure_all_peaks(plan::Context& context);
// A busy spell on a CPU can outlast a measurement and halve it. This one, taken later, keeps the better.
void remeasure_arithmetic(plan::Context& context, Peaks& peaks);

}  // namespace darter::profile
