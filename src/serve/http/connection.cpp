#include "serve/http/connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>

#include "base/format.h"

namespace darter::serve {
namespace {

using Clock = HttpConnection::Clock;
using Stage = RequestReader::Stage;
using namespace std::chrono_literals;

constexpr size_t kReadBytes = 128 << 10;
// A client that moves fewer bytes a second, beyond its timeout, holds memory for too long.
constexpr double kSlowestRate = 8 << 10;
// The time between two requests, in timeouts. A proxy in front usually gives up a connection after a minute.
constexpr double kIdleTimeouts = 7.5;

Clock::time_point later(Clock::time_point start, std::chrono::duration<double> delay) {
  return start + std::chrono::duration_cast<Clock::duration>(delay);
}

int milliseconds_until(Clock::time_point deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  return static_cast<int>(std::clamp<int64_t>(left.count(), 0, INT_MAX));
}

bool is_temporary(ssize_t count) { return count < 0 && (errno == EAGAIN || errno == EINTR); }

std::optional<Response> guarded(const std::function<std::optional<Response>()>& step) {
  try {
    return step();
  } catch (const Refusal& refusal) {
    return error_response(refusal.status, refusal.what());
  } catch (const Error& error) {
    return error_response(400, error.what());
  } catch (const std::bad_alloc&) {
    return error_response(503, "the server has too little memory for this request");
  } catch (const std::exception& error) {
    return error_response(500, error.what());
  }
}

Refusal too_large(size_t limit) {
  return {413, text("the body is beyond the limit of {} MiB; see --max-body", limit >> 20)};
}

}  // namespace

std::string head_of(const Response& response, bool keep_alive, bool chunked) {
  std::string head = text(
      "HTTP/1.1 {} {}\r\nConnection: {}\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n"
      "Cross-Origin-Resource-Policy: same-origin\r\n",
      response.status, http_status_str(static_cast<http_status>(response.status)),
      keep_alive ? "keep-alive" : "close");
  if (!response.type.empty()) head += text("Content-Type: {}\r\n", response.type);
  for (const auto& [name, value] : response.headers) head += text("{}: {}\r\n", name, value);
  size_t length = response.body.size();
  for (const std::string_view attachment : response.attachments) length += attachment.size();
  if (chunked) head += "Transfer-Encoding: chunked\r\n";
  if (!response.stream && response.status != 204) head += text("Content-Length: {}\r\n", length);
  return head + "\r\n";
}

bool discard_input(int socket) {
  std::array<char, 64 << 10> ignored;
  const ssize_t count = recv(socket, ignored.data(), ignored.size(), 0);
  return count > 0 || is_temporary(count);
}

void HttpConnection::serve() {
  try {
    buffer_.reset(new char[kReadBytes]);
    for (bool more = true; more;) {
      answered_ = false;
      try {
        more = serve_one();
      } catch (const Refusal& refusal) {
        if (!answered_) respond(error_response(refusal.status, refusal.what()), false);
        more = false;
      }
      reader_.reset();
      shared_.body_bytes -= std::exchange(charged_, 0);
    }
    if (answered_) linger();
  } catch (const std::exception&) {
    // Without the memory even for a refusal, hanging up is the answer.
    shared_.body_bytes -= charged_;
  }
  buffer_.reset();
}

bool HttpConnection::serve_one() {
  if (!read_head()) return false;
  Request& request = reader_.request;
  const std::string* expects = request.header("expect");
  const bool waits = expects && lower_case(*expects) == "100-continue";
  const std::optional<uint64_t> length = reader_.stated_length();

  if (const std::optional<Response> refusal = guarded([&] { return shared_.handler.screen(request); })) {
    const bool goes_on = reader_.keeps_alive() && !waits && length && *length <= shared_.limits.body;
    return respond(*refusal, goes_on) && read_body(false);
  }
  if (length > shared_.limits.body) throw too_large(shared_.limits.body);
  if (waits && !send_all({"HTTP/1.1 100 Continue\r\n\r\n"})) return false;
  // The pages are not touched, nor counted, until the bytes come.
  request.body.reserve(length.value_or(0));
  if (!read_body(true)) return false;
  const std::optional<Response> response = guarded([&] {
    decompress();
    return shared_.handler.answer(request, shared_);
  });
  return respond(*response, reader_.keeps_alive());
}

bool HttpConnection::read_head() {
  const auto timeout = shared_.limits.timeout;
  const bool is_first = unread_.data() == nullptr;
  if (!is_first) waiting_since_ = Clock::now();
  if (unread_.empty() && !receive(later(Clock::now(), is_first ? timeout : kIdleTimeouts * timeout), true)) {
    // A client that has only just connected is about to send.
    if (!is_first || !shared_.stopping || !receive(waiting_since_.load() + 250ms, false)) return false;
  }
  const Clock::time_point until = later(Clock::now(), timeout);
  for (reader_.feed(unread_); reader_.stage() == Stage::head; reader_.feed(unread_)) {
    if (unread_.empty() && !receive(until, false)) throw Refusal(408, "the request's headers did not arrive");
  }
  waiting_since_ = Clock::time_point::max();
  return true;
}

bool HttpConnection::read_body(bool keep) {
  reader_.read_body(keep);
  const Clock::time_point start = Clock::now();
  for (;;) {
    reader_.feed(unread_);
    if (reader_.body_bytes > shared_.limits.body) throw too_large(shared_.limits.body);
    if (keep) charge(reader_.body_bytes);
    if (reader_.stage() == Stage::complete) return true;
    if (unread_.empty() && !receive(deadline(start, reader_.body_bytes), false))
      throw Refusal(408, "the request's body did not arrive");
  }
}

void HttpConnection::decompress() {
  Request& request = reader_.request;
  const std::string* header = request.header("content-encoding");
  const std::string encoding = header ? lower_case(*header) : "identity";
  if (encoding == "identity") return;
  if (encoding != "gzip" && encoding != "deflate")
    throw Refusal(415, "the body's Content-Encoding is neither gzip nor deflate");
  charge(shared_.limits.body);
  request.body = inflated(request.body, shared_.limits.body);
  charge(request.body.size());
}

void HttpConnection::charge(size_t body_bytes) {
  const size_t before = std::exchange(charged_, body_bytes);
  const size_t all = shared_.body_bytes += body_bytes - before;
  // Small requests, such as a probe of health, still get through.
  if (all > shared_.limits.all_bodies() && body_bytes > before && body_bytes > RequestReader::kLongestHead) {
    throw Refusal(503, text("the server is overloaded: it holds its limit of {} MiB of requests",
                            shared_.limits.all_bodies() >> 20));
  }
}

Clock::time_point HttpConnection::deadline(Clock::time_point start, size_t bytes_moved) const {
  const std::chrono::duration<double> earned(static_cast<double>(bytes_moved) / kSlowestRate);
  return later(std::min(Clock::now(), later(start, earned)), shared_.limits.timeout);
}

bool HttpConnection::receive(Clock::time_point deadline, bool until_stop) {
  for (;;) {
    const bool last_try = until_stop && shared_.stopping;
    const ssize_t count = recv(socket_, buffer_.get(), kReadBytes, 0);
    if (count > 0) unread_ = {buffer_.get(), static_cast<size_t>(count)};
    if (!is_temporary(count) || last_try) return count > 0 && Clock::now() < deadline + 1s;
    std::array<pollfd, 2> watched{{{socket_, POLLIN}, {shared_.stop_event.get(), POLLIN}}};
    if (poll(watched.data(), until_stop ? 2 : 1, milliseconds_until(deadline)) == 0) return false;
  }
}

bool HttpConnection::respond(const Response& response, bool keep_alive) {
  answered_ = true;
  shared_.count(response.status);
  keep_alive = keep_alive && !shared_.stopping && !response.stream;
  const bool chunked = response.stream && reader_.takes_chunks();
  const std::string head = head_of(response, keep_alive, chunked);
  if (reader_.request.method == "HEAD") return send_all({head}) && keep_alive;
  std::vector<std::string_view> parts{head, response.body};
  parts.insert(parts.end(), response.attachments.begin(), response.attachments.end());
  bool sound = send_all(std::move(parts));
  if (!sound || !response.stream) return sound && keep_alive;

  response.stream([&](std::string_view bytes) {
    if (bytes.empty()) {
      sound = discard_input(socket_);
    } else {
      sound = chunked ? send_all({text("{:x}\r\n", bytes.size()), bytes, "\r\n"}) : send_all({bytes});
    }
    return sound && !shared_.stopping;
  });
  if (sound && chunked) send_all({"0\r\n\r\n"});
  return false;
}

bool HttpConnection::send_all(std::vector<std::string_view> parts) {
  const Clock::time_point start = Clock::now();
  std::vector<iovec> pieces;
  for (size_t sent = 0;;) {
    pieces.clear();
    for (const std::string_view part : parts) {
      if (!part.empty() && pieces.size() < IOV_MAX)
        pieces.push_back({const_cast<char*>(part.data()), part.size()});
    }
    if (pieces.empty()) return true;
    const msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
    const ssize_t count = sendmsg(socket_, &message, MSG_NOSIGNAL);
    if (count < 0) {
      pollfd room{socket_, POLLOUT};
      if (!is_temporary(count) || poll(&room, 1, milliseconds_until(deadline(start, sent))) == 0)
        return false;
      continue;
    }
    sent += count;
    size_t left = count;
    for (std::string_view& part : parts) {
      const size_t taken = std::min(left, part.size());
      part.remove_prefix(taken);
      left -= taken;
    }
  }
}

// Closing with bytes unread resets the connection, and many clients send their whole body before they read.
void HttpConnection::linger() {
  shutdown(socket_, SHUT_WR);
  const Clock::time_point end = later(Clock::now(), shared_.limits.timeout);
  pollfd input{socket_, POLLIN};
  while (Clock::now() < end && poll(&input, 1, shared_.stopping ? 100 : 1000) > 0 && discard_input(socket_)) {
  }
}

}  // namespace darter::serve
