#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <span>

#include "base/picture.h"

namespace darter::media {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

inline Clock::time_point after(Clock::time_point start, Seconds delay) {
  return start + std::chrono::duration_cast<Clock::duration>(delay);
}

// Room for the largest photos that phones take.
constexpr int64_t kMaxPixels = 200'000'000;

// A Picture and what keeps its planes alive.
struct Frame {
  Picture picture;
  std::shared_ptr<const void> owner;
  // The block of host memory that holds every plane, so that one copy uploads them. Empty on the device.
  std::span<const uint8_t> host_block;
  double time = 0;
  Clock::time_point arrived;
  // Of a video's frame: its packet's presentation timestamp, and whether it is a keyframe.
  int64_t stamp = 0;
  bool key = true;
  // Of a frame that has device memory of its own. Zero for one that NVDEC has only lent.
  size_t device_bytes = 0;

  size_t bytes() const { return host_block.size() + device_bytes; }
  bool on_device() const { return host_block.empty(); }
};

// Lowers kMaxPixels for its thread while it lasts. Zero lowers nothing.
class PixelLimit {
 public:
  explicit PixelLimit(int64_t pixels);
  PixelLimit(const PixelLimit&) = delete;
  PixelLimit& operator=(const PixelLimit&) = delete;
  ~PixelLimit();

  static int64_t current();

 private:
  int64_t before_;
};

// Fails beyond that limit.
void check_size(int64_t width, int64_t height);

// Sets the displayed size from the stored one, the transposition and the pixels' width over their height.
void set_display_size(Picture& picture, double pixel_aspect = 1);

}  // namespace darter::media
