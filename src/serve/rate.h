#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <mutex>

namespace darter::serve {

// How often something has happened in each of the last few seconds. Any thread may call it.
class Rate {
 public:
  void count() {
    const std::lock_guard lock(mutex_);
    const auto second = static_cast<int64_t>(elapsed());
    Bucket& bucket = buckets_[second % kSeconds];
    bucket = {second, bucket.second == second ? bucket.count + 1 : 1};
  }

  // To a tenth.
  double per_second() const {
    const std::lock_guard lock(mutex_);
    const double now = elapsed();
    const int64_t first = std::max<int64_t>(0, static_cast<int64_t>(now) - kSeconds + 1);
    int64_t total = 0;
    for (const Bucket& bucket : buckets_) total += bucket.second >= first ? bucket.count : 0;
    return std::round(10 * static_cast<double>(total) / std::max(now - static_cast<double>(first), 1.0)) / 10;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int64_t kSeconds = 5;
  struct Bucket {
    int64_t second = 0, count = 0;
  };

  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  mutable std::mutex mutex_;
  const Clock::time_point start_ = Clock::now();
  std::array<Bucket, kSeconds> buckets_{};
};

}  // namespace darter::serve
