#pragma once

#include "darter/pipeline.h"
#include "serve/http/server.h"

namespace darter::serve {

// Serves the /metrics and /healthz of `darter run`.
class MetricsServer : private HttpHandler {
 public:
  // Takes PORT or HOST:PORT at once, so that a wrong address is refused before the model loads.
  explicit MetricsServer(const std::string& address);

  std::string url() const { return bound_.url() + "/metrics"; }
  // `more` gives further metrics.
  void serve(std::function<Summary()> summary, std::function<std::string()> more);

 private:
  std::optional<Response> screen(const Request& request) override;
  Response answer(const Request& request, HttpShared& server) override;

  BoundSocket bound_;
  std::function<Summary()> summary_;
  std::function<std::string()> more_;
  std::optional<HttpServer> server_;
};

}  // namespace darter::serve
