#pragma once

#include <mutex>

#include "serve/http/message.h"
#include "serve/http/socket.h"

namespace darter::serve {

// Each may do what those before it may.
enum class Role : uint8_t { anyone, inference, control };

struct AccessOptions {
  std::string token_file;
  bool open_to_anyone = false;
  std::vector<std::string> hosts;  // Further names by which the server is reached.
};

// Who may call the server. Any thread may call it.
class Doorkeeper {
 public:
  // Fails if the address would let others in without a token, unless the options say so.
  Doorkeeper(AccessOptions options, const BoundSocket& address);

  // If it fails, the old tokens stay.
  void read_tokens();

  // These throw a Refusal. The first is for what another site's page makes a browser send.
  void check_site(const Request& request) const;
  void check_token(const Request& request, Role needed) const;

 private:
  struct Token {
    std::string secret;
    Role role;
  };

  AccessOptions options_;
  const bool any_host_;
  std::vector<std::string> own_names_;
  mutable std::mutex mutex_;
  std::vector<Token> tokens_;
};

}  // namespace darter::serve
