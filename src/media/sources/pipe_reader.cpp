#include "media/sources/pipe_reader.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>

#include "base/format.h"

namespace darter::media {

PipeReader::PipeReader(const std::string& path, const std::atomic<bool>* cancelled)
    : cancelled_(cancelled),
      descriptor_(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                              : open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
  if (descriptor_ < 0 && errno == ENOENT) {
    const bool is_pattern = path.find_first_of("*?[%") != std::string::npos;
    fail("it is missing ({}){}", status_text(AVERROR(ENOENT)),
         is_pattern ? "; Darter takes a name as it is, so name a folder or let the shell expand a pattern"
                    : "");
  }
  if (descriptor_ < 0) fail("{}", status_text(AVERROR(errno)));
  constexpr int kBufferBytes = 1 << 16;
  // Standard input may be a file, and most MP4 files can only be read by seeking.
  const bool seekable = lseek(descriptor_, 0, SEEK_CUR) == 0;
  auto* buffer = static_cast<uint8_t*>(av_malloc(kBufferBytes));
  if (buffer)
    io_ = avio_alloc_context(buffer, kBufferBytes, 0, this, read, nullptr, seekable ? seek : nullptr);
  if (!io_) {
    av_free(buffer);
    close(descriptor_);
    throw std::bad_alloc();
  }
}

PipeReader::~PipeReader() {
  av_free(io_->buffer);
  avio_context_free(&io_);
  close(descriptor_);
}

int PipeReader::read(void* opaque, uint8_t* buffer, int size) {
  const auto& self = *static_cast<PipeReader*>(opaque);
  while (!self.cancelled_ || !*self.cancelled_) {
    constexpr int kPollMilliseconds = 100;
    pollfd request{.fd = self.descriptor_, .events = POLLIN};
    if (poll(&request, 1, kPollMilliseconds) <= 0) continue;
    const ssize_t count = ::read(self.descriptor_, buffer, size);
    if (count >= 0) return count == 0 ? AVERROR_EOF : static_cast<int>(count);
    if (errno != EAGAIN && errno != EINTR) return AVERROR(errno);
  }
  return AVERROR_EXIT;
}

int64_t PipeReader::seek(void* opaque, int64_t offset, int whence) {
  if (whence == AVSEEK_SIZE) return AVERROR(ENOSYS);  // FFmpeg then seeks to the end itself.
  const int64_t position =
      lseek(static_cast<PipeReader*>(opaque)->descriptor_, offset, whence & ~AVSEEK_FORCE);
  return position < 0 ? AVERROR(errno) : position;
}

}  // namespace darter::media
