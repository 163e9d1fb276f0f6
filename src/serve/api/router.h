#pragma once

#include "serve/api/access.h"
#include "serve/api/handlers.h"

namespace darter::serve {

// The server's routes, which it reads from the description that it serves, so that the two cannot differ.
class Router : public HttpHandler {
 public:
  Router(Service& service, const Doorkeeper& doorkeeper);

  std::optional<Response> screen(const Request& request) override;
  Response answer(const Request& request, HttpShared& server) override;

 private:
  struct Route {
    std::string method, operation;
    std::vector<std::string> path;
    Role role;
  };
  struct Match {
    const Route* route = nullptr;
    std::string name;
    std::string other_methods;  // That the path has.
  };

  Match match(const Request& request) const;

  Service& service_;
  const Doorkeeper& doorkeeper_;
  std::vector<Route> routes_;
  std::string description_;
};

}  // namespace darter::serve
