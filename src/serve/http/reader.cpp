#include "serve/http/reader.h"

#include <algorithm>

#include "base/format.h"

namespace darter::serve {
namespace {

RequestReader& reader_of(http_parser* parser) { return *static_cast<RequestReader*>(parser->data); }

}  // namespace

RequestReader::RequestReader() {
  settings_.on_url = [](http_parser* parser, const char* bytes, size_t size) {
    reader_of(parser).target_.append(bytes, size);
    return 0;
  };
  settings_.on_header_field = [](http_parser* parser, const char* bytes, size_t size) {
    RequestReader& self = reader_of(parser);
    if (self.stage_ != Stage::head) return 0;  // A trailer.
    if (!std::exchange(self.in_name_, true)) self.request.headers.emplace_back();
    self.request.headers.back().first += lower_case({bytes, size});
    return 0;
  };
  settings_.on_header_value = [](http_parser* parser, const char* bytes, size_t size) {
    RequestReader& self = reader_of(parser);
    self.in_name_ = false;
    if (self.stage_ == Stage::head && !self.request.headers.empty())
      self.request.headers.back().second.append(bytes, size);
    return 0;
  };
  settings_.on_headers_complete = [](http_parser* parser) { return reader_of(parser).end_head(); };
  settings_.on_body = [](http_parser* parser, const char* bytes, size_t size) {
    RequestReader& self = reader_of(parser);
    self.body_bytes += size;
    if (self.keeps_body_) self.request.body.append(bytes, size);
    return 0;
  };
  settings_.on_message_complete = [](http_parser* parser) {
    reader_of(parser).stage_ = Stage::complete;
    http_parser_pause(parser, 1);
    return 0;
  };
  reset();
}

int RequestReader::end_head() {
  stage_ = Stage::head_read;
  request.method = http_method_str(static_cast<http_method>(parser_.method));
  for (auto& [name, value] : request.headers) value.erase(value.find_last_not_of(" \t") + 1);
  if (!(parser_.flags & F_CHUNKED))
    stated_length_ = parser_.flags & F_CONTENTLENGTH ? parser_.content_length : 0;
  request.has_body = stated_length_ != 0U;
  keeps_alive_ = http_should_keep_alive(&parser_) != 0;
  takes_chunks_ = parser_.http_major == 1 && parser_.http_minor > 0;
  http_parser_pause(&parser_, 1);
  return 0;
}

void RequestReader::feed(std::string_view& bytes) {
  if (bytes.empty()) return;  // The parser would take it for the end of the connection.
  const bool in_head = stage_ == Stage::head;
  const size_t offered = in_head ? std::min(bytes.size(), kLongestHead + 1 - head_bytes_) : bytes.size();
  const size_t taken = http_parser_execute(&parser_, &settings_, bytes.data(), offered);
  bytes.remove_prefix(taken);
  const http_errno error = HTTP_PARSER_ERRNO(&parser_);
  if (error != HPE_OK && error != HPE_PAUSED)
    throw Refusal(400, text("the request is not valid HTTP: {}", http_errno_description(error)));
  if (!in_head) return;
  head_bytes_ += taken;
  if (head_bytes_ > kLongestHead)
    throw Refusal(431, text("the headers are beyond the limit of {} KiB", kLongestHead >> 10));
  if (stage_ != Stage::head_read) return;
  try {
    read_target(target_, request);
  } catch (const Error& failure) {
    throw Refusal(400, failure.what());
  }
}

void RequestReader::read_body(bool keep) {
  keeps_body_ = keep;
  stage_ = Stage::body;
  http_parser_pause(&parser_, 0);
}

void RequestReader::reset() {
  http_parser_init(&parser_, HTTP_REQUEST);
  parser_.data = this;
  stage_ = Stage::head;
  // Assigning an empty string would keep the body's memory.
  std::string().swap(request.body);
  request = {};
  target_.clear();
  head_bytes_ = body_bytes = 0;
  stated_length_.reset();
  in_name_ = keeps_alive_ = false;
}

}  // namespace darter::serve
