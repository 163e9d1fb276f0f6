#include "serve/http/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include "base/format.h"

namespace darter::serve {
namespace {

bool is_loopback(const sockaddr* address) {
  if (address->sa_family == AF_INET6)
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
  return ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

}  // namespace

std::string system_error_text() { return std::generic_category().message(errno); }

BoundSocket bind_socket(const std::string& address) {
  const size_t colon = address.rfind(':');
  BoundSocket bound{.host =
                        colon == std::string::npos || colon == 0 ? "127.0.0.1" : address.substr(0, colon)};
  const std::string host =
      bound.host.starts_with('[') ? bound.host.substr(1, bound.host.size() - 2) : bound.host;
  const std::string port = address.substr(colon + 1);
  if (port.empty() || port.size() > 5 || port.find_first_not_of("0123456789") != std::string::npos ||
      std::stoi(port) > UINT16_MAX) {
    fail("'{}' is not PORT or HOST:PORT, as in 8000 or 0.0.0.0:8000", address);
  }

  const addrinfo wanted{.ai_family = host == "localhost" ? AF_INET : AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(host.c_str(), port.c_str(), &wanted, &found); status != 0)
    fail("cannot listen on {}:{}: {}", bound.host, port, gai_strerror(status));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  bound.socket = Descriptor(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int yes = 1;
  if (!bound.socket || setsockopt(bound.socket.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0 ||
      bind(bound.socket.get(), found->ai_addr, found->ai_addrlen) != 0) {
    fail("cannot listen on {}:{}: {}", bound.host, port, system_error_text());
  }
  bound.on_loopback = is_loopback(found->ai_addr);

  // The port lies at the same place in both address families.
  sockaddr_in6 given{};
  socklen_t length = sizeof given;
  getsockname(bound.socket.get(), reinterpret_cast<sockaddr*>(&given), &length);
  bound.port = ntohs(given.sin6_port);
  return bound;
}

void start_listening(const BoundSocket& bound) {
  if (listen(bound.socket.get(), SOMAXCONN) != 0)
    fail("cannot listen on {}:{}: {}", bound.host, bound.port, system_error_text());
}

}  // namespace darter::serve
