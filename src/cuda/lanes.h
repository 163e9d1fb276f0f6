#pragma once

#include <array>
#include <span>

#include "cuda/gpu.h"

namespace darter::cuda {

// The GPU must be current while this is made and destroyed.
class Lanes final : public plan::Lanes {
 public:
  explicit Lanes(Gpu gpu) : gpu_(std::move(gpu)) {}

  const Gpu& gpu() const { return gpu_; }
  std::span<const Stream> streams() const { return streams_; }
  cudaStream_t stream(plan::Lane lane) const { return streams_[static_cast<size_t>(lane)].get(); }

  void copy(void* to, const void* from, size_t bytes, plan::Lane lane) override;
  void launch(plan::Lane lane, const std::function<void(void*)>& queue) override;
  void count_non_finite(const void* output, DType dtype, int64_t elements, plan::NonFinite* counts,
                        plan::Lane lane) override;
  std::unique_ptr<plan::Event> make_event() override;
  void wait(plan::Lane lane) override;
  void* native_stream(plan::Lane lane) const override { return stream(lane); }

 private:
  Gpu gpu_;
  std::array<Stream, 3> streams_{make_stream(), make_stream(), make_stream()};
};

}  // namespace darter::cuda
