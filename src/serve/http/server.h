// An HTTP/1.1 server with a thread for each connection.
//
// A request here takes milliseconds of decoding, so a thread costs little beside it, and its handler can
// simply wait for its batch. A request can be refused before its body is read, and the bodies' sum is
// bounded.
#pragma once

#include <atomic>
#include <chrono>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "serve/http/message.h"
#include "serve/http/socket.h"

namespace darter::serve {

struct HttpLimits {
  size_t connections = 1024;
  size_t body = size_t{64} << 20;
  // For a request's head, and for any pause in its body or its response.
  std::chrono::duration<double> timeout{10};
  // At the limit, a new connection pushes out one that has waited this long for a request. One that was busy
  // a moment ago may be sending its next, which would be lost.
  std::chrono::milliseconds grace{1000};

  size_t all_bodies() const { return 8 * body; }
};

struct HttpShared;

// Any thread may call it, and what it throws becomes the response.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;
  // With the head alone. A response ends the request.
  virtual std::optional<Response> screen(const Request& request) = 0;
  virtual Response answer(const Request& request, HttpShared& server) = 0;
};

// What the connections of one server share.
struct HttpShared {
  HttpHandler& handler;
  const HttpLimits limits;
  const Descriptor stop_event;  // Readable once `stopping` is set.
  std::atomic<bool> stopping = false;
  std::atomic<size_t> connections = 0, body_bytes = 0;
  std::mutex mutex;
  std::map<int, int64_t> responses;  // By status.

  void count(int status);
};

class HttpServer {
 public:
  HttpServer(Descriptor listener, HttpHandler& handler, const HttpLimits& limits);
  // Answers the requests that have begun.
  ~HttpServer();

 private:
  using Clock = std::chrono::steady_clock;
  struct Client;

  void accept_clients();
  bool accept_one();
  bool make_room();
  void forget_finished();
  void turn_away(Descriptor socket);

  Descriptor listener_;
  HttpShared shared_;
  std::list<Client> clients_;
  std::list<std::pair<Descriptor, Clock::time_point>> turned_away_;
  std::thread thread_;
};

}  // namespace darter::serve
