#include "stream/sinks/snapshots.h"

#include <utility>

#include "media/video/decoder.h"

namespace darter::stream {

void Snapshots::write(const Item& item, Result& result) {
  constexpr Seconds kLongestUnwatched{10};
  const std::lock_guard lock(mutex_);
  if (std::exchange(source_, item.source->id) != item.source->id) overlay_ = vision::Overlay(outlines_);
  overlay_.remember(result);
  is_stale_ = item.frame.on_device() && frame_.owner && !is_wanted_ &&
              item.frame.arrived - frame_.arrived < kLongestUnwatched;
  if (is_stale_) return;
  frame_ = item.frame.on_device() ? media::to_host(item.frame, pool_) : item.frame;
  result_ = result;
  is_wanted_ = false;
  renewed_.notify_all();
}

void Snapshots::close() {
  const std::lock_guard lock(mutex_);
  is_stale_ = false;
  renewed_.notify_all();
}

std::optional<Tensor> Snapshots::take() {
  std::unique_lock lock(mutex_);
  is_wanted_ = is_stale_;
  renewed_.wait_for(lock, Seconds(0.5), [&] { return !is_stale_; });
  if (!frame_.owner) return std::nullopt;
  const vision::Overlay overlay = overlay_;
  const media::Frame frame = frame_;
  const Result result = result_;
  lock.unlock();
  const Tensor canvas = vision::to_canvas(frame.picture);
  overlay.draw(result, canvas);
  return canvas;
}

}  // namespace darter::stream
