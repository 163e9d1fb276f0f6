#pragma once

#include "serve/http/reader.h"
#include "serve/http/server.h"

namespace darter::serve {

// One client's requests, in turn.
class HttpConnection {
 public:
  using Clock = std::chrono::steady_clock;

  HttpConnection(int socket, HttpShared& shared) : socket_(socket), shared_(shared) {}

  // Until the connection is over.
  void serve();
  // Since when it has waited for a request's head; the end of time if it has one. Any thread may ask.
  Clock::time_point waiting_since() const { return waiting_since_; }

 private:
  // These say whether the connection can go on.
  bool serve_one();
  bool read_head();
  bool read_body(bool keep);
  bool receive(Clock::time_point deadline, bool until_stop);
  bool respond(const Response& response, bool keep_alive);
  bool send_all(std::vector<std::string_view> parts);

  void decompress();
  void charge(size_t body_bytes);
  void linger();
  Clock::time_point deadline(Clock::time_point start, size_t bytes_moved) const;

  const int socket_;
  HttpShared& shared_;
  RequestReader reader_;
  std::unique_ptr<char[]> buffer_;
  std::string_view unread_;
  size_t charged_ = 0;
  bool answered_ = false;
  std::atomic<Clock::time_point> waiting_since_{Clock::now()};
};

// The status line and the headers.
std::string head_of(const Response& response, bool keep_alive, bool chunked = false);
// Throws away what has arrived. False once the client has closed its side.
bool discard_input(int socket);

}  // namespace darter::serve
