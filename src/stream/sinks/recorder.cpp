#include "stream/sinks/recorder.h"

#include <optional>

namespace darter::stream {
namespace {

constexpr size_t kMostWaiting = 8;

}  // namespace

media::RgbView view_of(const Tensor& picture) {
  const std::vector<int64_t>& shape = picture.shape();
  return {static_cast<const uint8_t*>(picture.data()), static_cast<int>(shape[1]), static_cast<int>(shape[0]),
          static_cast<int>(shape[2])};
}

Recorder::Recorder(std::string path, bool live)
    : path_(std::move(path)), live_(live), thread_(std::async(std::launch::async, [this] { record(); })) {}

Recorder::~Recorder() { stop(); }

void Recorder::add(double time, std::function<Tensor()> make) {
  std::unique_lock lock(mutex_);
  if (live_ && waiting_.size() == kMostWaiting) waiting_.pop_front();
  changed_.wait(lock, [&] { return waiting_.size() < kMostWaiting; });
  if (!error_.empty()) throw Error(error_);
  if (!finishing_) waiting_.emplace_back(time, std::move(make));
  changed_.notify_all();
}

void Recorder::stop() {
  std::unique_lock lock(mutex_);
  finishing_ = true;
  changed_.notify_all();
  const std::shared_future<void> thread = thread_;
  lock.unlock();
  thread.wait();
}

void Recorder::finish() {
  stop();
  if (!error_.empty()) throw Error(error_);
}

void Recorder::record() {
  try {
    std::optional<media::VideoWriter> writer;
    for (;;) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return finishing_ || !waiting_.empty(); });
      if (waiting_.empty()) break;
      const auto [time, make] = std::move(waiting_.front());
      waiting_.pop_front();
      changed_.notify_all();
      lock.unlock();
      const Tensor picture = make();
      const media::RgbView view = view_of(picture);
      if (!writer) writer.emplace(path_, view.width, view.height);
      writer->write(view, time);
    }
    if (writer) writer->close();
  } catch (const std::exception& error) {
    const std::lock_guard lock(mutex_);
    error_ = error.what();
    waiting_.clear();
    changed_.notify_all();
  }
}

}  // namespace darter::stream
