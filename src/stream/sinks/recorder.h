#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>

#include "darter/tensor.h"
#include "media/video/writer.h"

namespace darter::stream {

// Of u8 [height, width, 1 or 3].
media::RgbView view_of(const Tensor& picture);

// Draws and encodes one video on a thread of its own. Any thread may call it, and each call fails once the
// file has.
class Recorder {
 public:
  Recorder(std::string path, bool live);
  ~Recorder();

  const std::string& path() const { return path_; }
  // When the thread is behind, a live source's video loses a frame, and any other source waits.
  void add(double time, std::function<Tensor()> make);
  // Waits until the file is complete.
  void finish();

 private:
  void record();
  void stop();

  const std::string path_;
  const bool live_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<double, std::function<Tensor()>>> waiting_;
  bool finishing_ = false;
  std::string error_;
  std::shared_future<void> thread_;
};

}  // namespace darter::stream
