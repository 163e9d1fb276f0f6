#include "serve/metrics_server.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <event2/thread.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <system_error>
#include <thread>

#include "base/format.h"
#include "serve/metrics.h"

namespace darter::serve {
namespace {

using Stream = Summary::Stream;

// Many times what scrapers and probes need, and few beside the descriptors that the cameras do.
constexpr size_t kMostConnections = 32;

bool all_cameras_are_down(const Summary& summary) {
  const auto& streams = summary.streams;
  return std::any_of(streams.begin(), streams.end(), [](const Stream& stream) { return stream.live; }) &&
         std::none_of(streams.begin(), streams.end(), [](const Stream& stream) { return stream.up; });
}

void reply(evhttp_request* request, int status, const std::string& body) {
  evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
                    "text/plain; version=0.0.4; charset=utf-8");
  evbuffer_add(evhttp_request_get_output_buffer(request), body.data(), body.size());
  evhttp_send_reply(request, status, nullptr, nullptr);
}

}  // namespace

struct MetricsServer::State {
  std::unique_ptr<event_base, decltype(&event_base_free)> loop{nullptr, event_base_free};
  std::unique_ptr<evhttp, decltype(&evhttp_free)> http{nullptr, evhttp_free};
  evconnlistener* listener = nullptr;
  std::deque<std::unique_ptr<bufferevent, decltype(&bufferevent_decref)>> connections;
  std::string url;
  std::shared_ptr<const Run> run;
  std::thread thread;

  static void on_metrics(evhttp_request* request, void* state) {
    reply(request, HTTP_OK, metrics_page(static_cast<State*>(state)->run->summary()));
  }

  static void on_health(evhttp_request* request, void* state) {
    const Summary summary = static_cast<State*>(state)->run->summary();
    if (all_cameras_are_down(summary)) return reply(request, HTTP_SERVUNAVAIL, "every live source is down\n");
    if (summary.stalled) return reply(request, HTTP_SERVUNAVAIL, "results have stopped\n");
    reply(request, HTTP_OK, "ok\n");
  }

  // Each new connection pushes out the oldest, so idle clients can neither pile up nor keep a probe out. This
  // libevent does not say when a connection ends, so each is held until it is pushed out.
  static bufferevent* on_connection(event_base* loop, void* opaque) {
    State& state = *static_cast<State*>(opaque);
    if (state.connections.size() == kMostConnections) {
      shutdown(bufferevent_getfd(state.connections.front().get()), SHUT_RDWR);
      state.connections.pop_front();
      pause(state.listener, {});  // Its descriptor is closed in the loop's next turn.
    }
    bufferevent* connection = bufferevent_socket_new(loop, -1, BEV_OPT_CLOSE_ON_FREE);
    if (connection) {
      bufferevent_incref(connection);
      state.connections.emplace_back(connection, bufferevent_decref);
    }
    return connection;
  }

  static void pause(evconnlistener* listener, timeval length) {
    evconnlistener_disable(listener);
    const auto resume = [](evutil_socket_t, short, void* paused) {
      evconnlistener_enable(static_cast<evconnlistener*>(paused));
    };
    event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume, listener, &length);
  }
};

MetricsServer::MetricsServer(const std::string& address) : state_(std::make_unique<State>()) {
  const size_t colon = address.rfind(':');
  const std::string shown_host =
      colon == std::string::npos || colon == 0 ? "127.0.0.1" : address.substr(0, colon);
  const std::string host =
      shown_host.starts_with('[') ? shown_host.substr(1, shown_host.size() - 2) : shown_host;
  const std::string port = address.substr(colon + 1);
  if (port.empty() || port.size() > 5 || port.find_first_not_of("0123456789") != std::string::npos ||
      std::stoi(port) > UINT16_MAX) {
    fail("--metrics: '{}' is not PORT or HOST:PORT, as in 9464 or 0.0.0.0:9464", address);
  }

  evthread_use_pthreads();
  event_set_log_callback([](int, const char*) {});
  state_->loop.reset(event_base_new());
  if (state_->loop) state_->http.reset(evhttp_new(state_->loop.get()));
  evhttp* http = state_->http.get();
  errno = EADDRNOTAVAIL;  // A name that does not resolve sets none.
  evhttp_bound_socket* socket =
      http ? evhttp_bind_socket_with_handle(http, host.c_str(), std::stoi(port)) : nullptr;
  if (!socket)
    fail("--metrics: cannot listen on {}:{}: {}", shown_host, port, std::generic_category().message(errno));

  // The port lies at the same place in both address families. Zero asked for any free one.
  sockaddr_in6 bound{};
  socklen_t length = sizeof bound;
  getsockname(evhttp_bound_socket_get_fd(socket), reinterpret_cast<sockaddr*>(&bound), &length);
  state_->url = text("http://{}:{}/metrics", shown_host, ntohs(bound.sin6_port));

  state_->listener = evhttp_bound_socket_get_listener(socket);
  // Without a descriptor to accept it with, a waiting client would wake the loop again at once.
  evconnlistener_set_error_cb(state_->listener, [](evconnlistener* listener, void* /*http*/) {
    State::pause(listener, {.tv_usec = 100'000});
  });
  evhttp_set_bevcb(http, State::on_connection, state_.get());

  constexpr int kLargestRequest = 16384, kIdleSeconds = 10;
  evhttp_set_allowed_methods(http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
  evhttp_set_max_headers_size(http, kLargestRequest);
  evhttp_set_max_body_size(http, kLargestRequest);
  evhttp_set_timeout(http, kIdleSeconds);
  evhttp_set_cb(http, "/metrics", State::on_metrics, state_.get());
  evhttp_set_cb(http, "/healthz", State::on_health, state_.get());
}

MetricsServer::~MetricsServer() {
  if (!state_->thread.joinable()) return;
  event_base_loopexit(state_->loop.get(), nullptr);
  state_->thread.join();
}

std::string MetricsServer::url() const { return state_->url; }

void MetricsServer::serve(std::shared_ptr<const Run> run) {
  state_->run = std::move(run);
  state_->thread = std::thread([loop = state_->loop.get()] { event_base_dispatch(loop); });
}

}  // namespace darter::serve
