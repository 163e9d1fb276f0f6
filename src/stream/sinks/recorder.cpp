#include "stream/sinks/recorder.h"

#include <utility>

#include "darter/error.h"

namespace darter::stream {

media::RgbView view_of(const Tensor& picture) {
  const std::vector<int64_t>& shape = picture.shape();
  return {static_cast<const uint8_t*>(picture.data()), static_cast<int>(shape[1]), static_cast<int>(shape[0]),
          static_cast<int>(shape[2])};
}

size_t Recorder::backlog() {
  const std::lock_guard lock(mutex_);
  if (!error_.empty()) throw Error(error_);
  return backlog_;
}

void Recorder::add(double time, Drawing drawing, std::shared_ptr<void> token) {
  const std::lock_guard lock(mutex_);
  if (!error_.empty()) throw Error(error_);
  if (finishing_) return;
  if (added_ == 0) {
    width_ = drawing.width;
    height_ = drawing.height;
  }
  if (added_ % kStretchFrames == 0) {
    while (!threads_.empty() &&
           threads_.front().wait_for(std::chrono::seconds(0)) == std::future_status::ready)
      threads_.pop_front();
    last_ = std::make_shared<Stretch>();
    threads_.push_back(std::async(std::launch::async, [this, jobs = last_, number = added_ / kStretchFrames] {
      record(*jobs, number);
    }));
    ++stretches_;
  }
  last_->push_back({std::move(token), time, std::move(drawing)});
  ++added_;
  ++backlog_;
  changed_.notify_all();
}

void Recorder::stop() {
  std::unique_lock lock(mutex_);
  finishing_ = true;
  changed_.notify_all();
  changed_.wait(lock, [&] { return written_ == stretches_; });
}

void Recorder::finish() {
  stop();
  const std::lock_guard lock(mutex_);
  if (!error_.empty()) throw Error(error_);
  if (const std::unique_ptr<media::VideoWriter> writer = std::move(writer_)) writer->close();
}

void Recorder::record(Stretch& jobs, size_t number) {
  std::string error;
  try {
    encode(jobs, number);
  } catch (const std::exception& failure) {
    error = failure.what();
  }
  std::unique_lock lock(mutex_);
  if (error_.empty()) error_ = error;
  Stretch abandoned = std::exchange(jobs, {});
  lock.unlock();
  abandoned.clear();
  lock.lock();
  changed_.wait(lock, [&] { return written_ == number; });
  ++written_;
  changed_.notify_all();
}

void Recorder::encode(Stretch& jobs, size_t number) {
  constexpr size_t kMostUnwritten = 16;  // So that a slow disk holds the source back.
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return number < written_ + kMostUnwritten; });
  std::unique_ptr<media::VideoEncoder> encoder = idle_.empty() ? nullptr : std::move(idle_.back());
  if (encoder) idle_.pop_back();
  lock.unlock();
  if (!encoder) encoder = std::make_unique<media::VideoEncoder>(width_, height_);
  if (number == 0) writer_ = std::make_unique<media::VideoWriter>(path_, *encoder);

  std::vector<std::pair<media::CodedFrame, double>> frames;
  for (lock.lock(); frames.size() < kStretchFrames; lock.lock(), --backlog_) {
    changed_.wait(lock, [&] { return finishing_ || !jobs.empty() || !error_.empty(); });
    if (jobs.empty() || !error_.empty()) break;
    const Job job = std::move(jobs.front());
    jobs.pop_front();
    lock.unlock();
    if (!job.drawing.load || !job.drawing.load(*encoder)) encoder->load(view_of(job.drawing.make()));
    frames.emplace_back(encoder->encode(frames.empty()), job.time);
  }
  idle_.push_back(std::move(encoder));
  changed_.wait(lock, [&] { return written_ == number; });
  if (!error_.empty()) return;
  lock.unlock();
  for (const auto& [frame, time] : frames) writer_->write(frame, time);
}

}  // namespace darter::stream
