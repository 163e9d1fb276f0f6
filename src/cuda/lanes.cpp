#include "cuda/lanes.h"

#include "cuda/error.h"
#include "cuda/non_finite.h"

namespace darter::cuda {
namespace {

class Event final : public plan::Event {
 public:
  explicit Event(const Lanes& lanes) : lanes_(lanes) {
    const Gpu::Current current(lanes_.gpu());
    check(cudaEventCreate(&event_), "create an event");
  }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() override {
    const Gpu::Current current(lanes_.gpu());
    cudaEventDestroy(event_);
  }

  void record(plan::Lane lane) override {
    const Gpu::Current current(lanes_.gpu());
    check(cudaEventRecord(event_, lanes_.stream(lane)), "record an event");
  }
  void block(plan::Lane lane) override {
    const Gpu::Current current(lanes_.gpu());
    check(cudaStreamWaitEvent(lanes_.stream(lane), event_), "order two streams");
  }
  void wait() override {
    const Gpu::Current current(lanes_.gpu());
    check(cudaEventSynchronize(event_), "finish the queued work");
  }

  double milliseconds_since(const plan::Event& start) const override {
    const Gpu::Current current(lanes_.gpu());
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, dynamic_cast<const Event&>(start).event_, event_),
          "time two events");
    return milliseconds;
  }

 private:
  const Lanes& lanes_;
  cudaEvent_t event_ = nullptr;
};

}  // namespace

void Lanes::copy(void* to, const void* from, size_t bytes, plan::Lane lane) {
  if (bytes == 0) return;
  const Gpu::Current current(gpu_);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream(lane)), "copy memory");
}

void Lanes::launch(plan::Lane lane, const std::function<void(void*)>& queue) {
  const Gpu::Current current(gpu_);
  queue(stream(lane));
}

void Lanes::count_non_finite(const void* output, DType dtype, int64_t elements, plan::NonFinite* counts,
                             plan::Lane lane) {
  const Gpu::Current current(gpu_);
  launch_count_non_finite(output, dtype, elements, counts, stream(lane));
}

std::unique_ptr<plan::Event> Lanes::make_event() { return std::make_unique<Event>(*this); }

void Lanes::wait(plan::Lane lane) {
  const Gpu::Current current(gpu_);
  check(cudaStreamSynchronize(stream(lane)), "finish the queued work");
}

}  // namespace darter::cuda
