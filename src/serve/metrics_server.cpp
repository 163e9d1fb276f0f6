#include "serve/metrics_server.h"

#include <algorithm>

#include "base/format.h"
#include "serve/metrics.h"

namespace darter::serve {
namespace {

using Stream = Summary::Stream;

// Many times the connections that scrapers and probes need, and few beside the descriptors that the cameras
// do.
constexpr HttpLimits kLimits{.connections = 24, .body = 16384, .grace = {}};

bool all_cameras_are_down(const Summary& summary) {
  const auto& streams = summary.streams;
  return std::any_of(streams.begin(), streams.end(), [](const Stream& stream) { return stream.live; }) &&
         std::none_of(streams.begin(), streams.end(), [](const Stream& stream) { return stream.up; });
}

}  // namespace

MetricsServer::MetricsServer(const std::string& address) {
  try {
    bound_ = bind_socket(address);
    start_listening(bound_);
  } catch (const Error& error) {
    fail("--metrics: {}", error.what());
  }
}

void MetricsServer::serve(std::function<Summary()> summary, std::function<std::string()> more) {
  summary_ = std::move(summary);
  more_ = std::move(more);
  server_.emplace(std::move(bound_.socket), static_cast<HttpHandler&>(*this), kLimits);
}

std::optional<Response> MetricsServer::screen(const Request& request) {
  if (request.method != "GET" && request.method != "HEAD") return error_response(501, "only GET is answered");
  if (request.path.size() == 1 && (request.path[0] == "metrics" || request.path[0] == "healthz")) return {};
  return error_response(404, "there are only /metrics and /healthz");
}

Response MetricsServer::answer(const Request& request, HttpShared& /*server*/) {
  const Summary summary = summary_();
  if (request.path[0] == "metrics") return {200, kMetricsType, metrics_page(summary) + more_()};
  if (all_cameras_are_down(summary)) return {503, kMetricsType, "every live source is down\n"};
  if (summary.stalled) return {503, kMetricsType, "results have stopped\n"};
  return {200, kMetricsType, "ok\n"};
}

}  // namespace darter::serve
