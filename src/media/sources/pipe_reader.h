#pragma once

#include <atomic>
#include <string>

#include "media/ffmpeg.h"

namespace darter::media {

// Reads standard input ("-"), a FIFO or a file. FFmpeg's own readers block in the kernel, where nothing
// cancels them.
class PipeReader {
 public:
  PipeReader(const std::string& path, const std::atomic<bool>* cancelled);
  PipeReader(const PipeReader&) = delete;
  PipeReader& operator=(const PipeReader&) = delete;
  ~PipeReader();

  AVIOContext* io() const { return io_; }

 private:
  static int read(void* opaque, uint8_t* buffer, int size);
  static int64_t seek(void* opaque, int64_t offset, int whence);

  const std::atomic<bool>* cancelled_;
  int descriptor_;
  AVIOContext* io_ = nullptr;
};

}  // namespace darter::media
