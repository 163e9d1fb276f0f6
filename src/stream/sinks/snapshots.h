#pragma once

#include <condition_variable>
#include <mutex>

#include "media/buffer_pool.h"
#include "stream/work.h"
#include "vision/draw/results.h"

namespace darter::stream {

// Keeps a run's newest frame and result. NVDEC needs its frames back, so one of those is copied to the host
// when it is asked for, and otherwise only now and then.
class Snapshots : public Sink {
 public:
  Snapshots(TrackingOptions outlines, media::BufferPool pool)
      : outlines_(std::move(outlines)), pool_(std::move(pool)) {}

  std::optional<Tensor> take();

  void open_source(const Entry& /*source*/) override {}
  void write(const Item& item, Result& result) override;
  void end_source(const Entry& /*source*/) override {}
  void close() override;

 private:
  const TrackingOptions outlines_;
  const media::BufferPool pool_;
  std::mutex mutex_;
  std::condition_variable renewed_;
  size_t source_ = 0;
  vision::Overlay overlay_{outlines_};
  media::Frame frame_;
  Result result_;
  bool is_stale_ = false, is_wanted_ = false;
};

}  // namespace darter::stream
