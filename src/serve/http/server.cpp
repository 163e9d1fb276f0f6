#include "serve/http/server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cerrno>

#include "base/format.h"
#include "serve/http/connection.h"

namespace darter::serve {

using namespace std::chrono_literals;

struct HttpServer::Client {
  Client(Descriptor accepted, HttpShared& shared)
      : socket(std::move(accepted)), connection(socket.get(), shared) {}

  Descriptor socket;  // It is closed here, so that its number is never reused while this thread may use it.
  HttpConnection connection;
  std::atomic<bool> done = false;
  bool evicted = false;
  std::thread thread;
};

void HttpShared::count(int status) {
  const std::lock_guard lock(mutex);
  ++responses[status];
}

HttpServer::HttpServer(Descriptor listener, HttpHandler& handler, const HttpLimits& limits)
    : listener_(std::move(listener)), shared_{handler, limits, Descriptor(eventfd(0, EFD_CLOEXEC))} {
  if (!shared_.stop_event) fail("cannot start the server: {}", system_error_text());
  thread_ = std::thread([this] { accept_clients(); });
}

HttpServer::~HttpServer() {
  shared_.stopping = true;
  eventfd_write(shared_.stop_event.get(), 1);
  thread_.join();
  for (Client& client : clients_) client.thread.join();
}

void HttpServer::accept_clients() {
  while (!shared_.stopping) {
    std::vector<pollfd> watched{{listener_.get(), POLLIN}, {shared_.stop_event.get(), POLLIN}};
    for (const auto& [socket, until] : turned_away_) watched.push_back({socket.get(), POLLIN});
    poll(watched.data(), watched.size(), 200);

    auto event = watched.begin() + 2;
    turned_away_.remove_if([&](const auto& entry) {
      const bool readable = (event++)->revents != 0;
      return (readable && !discard_input(entry.first.get())) || Clock::now() > entry.second;
    });
    for (int turn = 0; turn < 64 && accept_one(); ++turn) {
    }
  }
  // To their clients, the connections that the kernel has queued are already open.
  for (size_t turn = 0; turn < shared_.limits.connections && accept_one(); ++turn) {
  }
  listener_ = Descriptor();
}

void HttpServer::forget_finished() {
  clients_.remove_if([](Client& client) {
    if (!client.done) return false;
    client.thread.join();
    return true;
  });
}

bool HttpServer::accept_one() {
  forget_finished();
  Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket) {
    // Without a descriptor to accept it with, a waiting client would wake the loop again at once.
    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM) std::this_thread::sleep_for(50ms);
    return false;
  }
  if (shared_.connections >= shared_.limits.connections && !make_room()) {
    turn_away(std::move(socket));
    return true;
  }
  const int yes = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
  Client& client = clients_.emplace_back(std::move(socket), shared_);
  ++shared_.connections;
  try {
    client.thread = std::thread([this, &client] {
      client.connection.serve();
      shutdown(client.socket.get(), SHUT_RDWR);
      --shared_.connections;
      client.done = true;
    });
  } catch (const std::system_error&) {
    --shared_.connections;
    turn_away(std::move(client.socket));
    clients_.pop_back();
  }
  return true;
}

// Idle and slow clients must not keep a working one out.
bool HttpServer::make_room() {
  Client* idlest = nullptr;
  Clock::time_point since = Clock::now() - shared_.limits.grace;
  for (Client& client : clients_) {
    const Clock::time_point waiting = client.connection.waiting_since();
    if (client.evicted || client.done || waiting >= since) continue;
    idlest = &client;
    since = waiting;
  }
  if (!idlest) return false;
  idlest->evicted = true;
  shutdown(idlest->socket.get(), SHUT_RD);
  for (int turn = 0; turn < 1000 && !idlest->done; ++turn) std::this_thread::sleep_for(100us);
  return idlest->done;
}

// Closing with the request unread would reset the connection before the client has seen the answer.
void HttpServer::turn_away(Descriptor socket) {
  const Response busy =
      error_response(503, text("the server is at its limit of {} connections", shared_.limits.connections));
  const std::string bytes = head_of(busy, false) + busy.body;
  send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  shutdown(socket.get(), SHUT_WR);
  shared_.count(busy.status);
  if (turned_away_.size() > shared_.limits.connections / 4) turned_away_.pop_front();
  turned_away_.emplace_back(std::move(socket), Clock::now() + 2s);
}

}  // namespace darter::serve
