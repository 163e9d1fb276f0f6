#pragma once

#include <memory>
#include <string>

#include "darter/pipeline.h"

namespace darter::serve {

// Serves /metrics in Prometheus's text format, and /healthz.
class MetricsServer {
 public:
  // Takes PORT or HOST:PORT at once, so that a wrong address is refused before the model loads.
  explicit MetricsServer(const std::string& address);
  ~MetricsServer();

  std::string url() const;
  void serve(std::shared_ptr<const Run> run);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace darter::serve
