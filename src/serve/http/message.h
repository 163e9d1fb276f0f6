// HTTP requests and responses, and what is read out of a request.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/node.h"
#include "darter/error.h"

namespace darter::serve {

using Fields = std::vector<std::pair<std::string, std::string>>;

// An error that knows its status. Any other Error is the request's fault, and gives 400.
class Refusal : public Error {
 public:
  Refusal(int status, const std::string& message) : Error(message), status(status) {}
  int status;
};

struct Request {
  std::string method;
  std::vector<std::string> path;  // Its segments, each decoded.
  Fields query;                   // Decoded.
  Fields headers;                 // The names are in lower case.
  bool has_body = false;          // By its head.
  std::string body;

  // Null if it is absent.
  const std::string* header(std::string_view name) const;
};

// Sends more of a response that has no stated length. With nothing to send it only checks. False once the
// client has gone or the server stops.
using SendMore = std::function<bool(std::string_view)>;

struct Response {
  int status = 200;
  std::string type;
  std::string body;
  Fields headers;
  // Sent after the body without being copied. `owner` keeps them alive.
  std::vector<std::string_view> attachments;
  std::shared_ptr<const void> owner;
  std::function<void(const SendMore&)> stream;
};

Response json_response(const config::Node& body, int status = 200);
Response error_response(int status, const std::string& message);

// Fills in the path and the query.
void read_target(std::string_view target, Request& request);

struct Upload {
  std::string name;
  std::string_view bytes;
};
// The body, or the file in it if it is a form.
Upload upload_of(const Request& request);

// Of gzip or zlib. Refuses to give more than `limit` bytes.
std::string inflated(std::string_view compressed, size_t limit);

std::string lower_case(std::string_view word);
// As %XX: control characters, '%' and the `special` ones.
std::string percent_encoded(std::string_view name, std::string_view special);
std::string percent_decoded(std::string_view encoded);

}  // namespace darter::serve
