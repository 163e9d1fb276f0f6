#include "media/sources/duplex.h"

#include "base/format.h"
#include "media/ffmpeg.h"

namespace darter::media {

Duplex::Duplex(const std::string& host, bool tls, Access access)
    : access_(std::move(access)), deadline_(after(Clock::now(), access_.timeout)) {
  start_ffmpeg();
  take_logged_error();
  Dictionary options;
  options.set("tcp_nodelay", 1);
  options.set("tls_verify", access_.verify_tls ? 1 : 0);
  if (!access_.ca_file.empty()) options.set("ca_file", access_.ca_file.c_str());
  const auto is_interrupted = [](void* opaque) -> int {
    const auto& self = *static_cast<Duplex*>(opaque);
    return (self.access_.cancelled && *self.access_.cancelled) || Clock::now() > self.deadline_;
  };
  const AVIOInterruptCB interrupt{is_interrupted, this};
  const std::string address = (tls ? "tls://" : "tcp://") + host;
  check(avio_open2(&io_, address.c_str(), AVIO_FLAG_READ_WRITE, &interrupt, options.address()));
}

Duplex::~Duplex() { avio_closep(&io_); }

void Duplex::write(std::string_view bytes) {
  deadline_ = after(Clock::now(), access_.timeout);
  avio_write(io_, reinterpret_cast<const uint8_t*>(bytes.data()), static_cast<int>(bytes.size()));
  avio_flush(io_);
  check(io_->error);
}

std::string Duplex::read(size_t count) {
  deadline_ = after(Clock::now(), access_.timeout);
  std::string bytes(count, '\0');
  for (size_t filled = 0; filled < count;) {
    const int got =
        avio_read_partial(io_, reinterpret_cast<uint8_t*>(&bytes[filled]), static_cast<int>(count - filled));
    check(got == 0 ? AVERROR_EOF : got);
    filled += got;
  }
  return bytes;
}

void Duplex::check(int status) const {
  if (status >= 0) return;
  if (status == AVERROR_EOF) fail("it closed the connection");
  if (Clock::now() > deadline_) fail("it did not answer for {:g} s", access_.timeout.count());
  fail("{}", explain(status));
}

}  // namespace darter::media
