#pragma once

#include "media/sources/connection.h"

namespace darter::media {

// A TCP or TLS connection for a protocol of the caller's. It trusts the same certificates as a camera's.
// Each call fails once it has waited for the timeout.
class Duplex {
 public:
  // `host` is HOST:PORT.
  Duplex(const std::string& host, bool tls, Access access);
  Duplex(const Duplex&) = delete;
  Duplex& operator=(const Duplex&) = delete;
  ~Duplex();

  void write(std::string_view bytes);
  std::string read(size_t count);

 private:
  void check(int status) const;

  const Access access_;
  Clock::time_point deadline_;
  AVIOContext* io_ = nullptr;
};

}  // namespace darter::media
