#pragma once

#include <unistd.h>

#include <string>
#include <utility>

namespace darter::serve {

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

// A socket that has its address. Clients are refused until listen() is called on it.
struct BoundSocket {
  Descriptor socket;
  std::string host;  // As it was given, with brackets around an IPv6 address.
  int port = 0;
  bool on_loopback = false;

  std::string url() const { return "http://" + host + ":" + std::to_string(port); }
};

// From PORT or HOST:PORT. The host is 127.0.0.1 unless it is given, and port 0 takes any that is free.
BoundSocket bind_socket(const std::string& address);
void start_listening(const BoundSocket& bound);

// The last system call's error in words.
std::string system_error_text();

}  // namespace darter::serve
