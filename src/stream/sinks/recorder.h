#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <vector>

#include "darter/tensor.h"
#include "media/video/writer.h"

namespace darter::stream {

// Of u8 [height, width, 1 or 3].
media::RgbView view_of(const Tensor& picture);

// A picture that is yet to be made, on any thread.
struct Drawing {
  int width = 0, height = 0;
  std::function<Tensor()> make;
  // A short cut, if there is one: loads it into an encoder, and says whether it could.
  std::function<bool(media::VideoEncoder&)> load;
};

// Draws and encodes one video. Each stretch from one keyframe to the next has a thread and an encoder of its
// own, so the more frames wait, the more threads work. Any thread may call it, and each call fails once the
// file has.
class Recorder {
 public:
  static constexpr size_t kStretchFrames = 15;

  explicit Recorder(std::string path) : path_(std::move(path)) {}
  ~Recorder() { stop(); }

  const std::string& path() const { return path_; }
  // The frames that are not encoded yet.
  size_t backlog();
  // It never waits. `token` is dropped once the frame is encoded.
  void add(double time, Drawing drawing, std::shared_ptr<void> token);
  // Waits until the file is complete.
  void finish();

 private:
  struct Job {
    std::shared_ptr<void> token;
    double time;
    Drawing drawing;
  };
  using Stretch = std::deque<Job>;

  void record(Stretch& jobs, size_t number);
  void encode(Stretch& jobs, size_t number);
  void stop();

  const std::string path_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int width_ = 0, height_ = 0;
  size_t added_ = 0, backlog_ = 0;
  size_t stretches_ = 0, written_ = 0;  // The thread of the next to be written has the writer.
  std::shared_ptr<Stretch> last_;
  std::vector<std::unique_ptr<media::VideoEncoder>> idle_;
  std::unique_ptr<media::VideoWriter> writer_;
  bool finishing_ = false;
  std::string error_;
  std::deque<std::future<void>> threads_;
};

}  // namespace darter::stream
