#include "serve/http/message.h"

#include <http_parser.h>
#include <zlib.h>

#include <algorithm>
#include <charconv>

#include "base/format.h"
#include "base/parse.h"

namespace darter::serve {
namespace {

constexpr size_t kAbsent = std::string::npos;

// Of a header such as `form-data; name="a"; filename="b"`.
std::optional<std::string> parameter_of(std::string_view header, std::string_view name) {
  for (size_t at = header.find(';'); at != kAbsent; at = header.find(';', at)) {
    const size_t start = header.find_first_not_of("; \t", at), equals = header.find('=', start);
    if (equals == kAbsent) break;
    const bool quoted = header.substr(equals + 1).starts_with('"');
    const size_t first = equals + (quoted ? 2 : 1);
    at = std::min(header.find_first_of(quoted ? "\"" : "; \r", first), header.size());
    if (lower_case(header.substr(start, equals - start)) == name)
      return std::string(header.substr(first, at - first));
  }
  return std::nullopt;
}

std::optional<std::string> file_name_in(std::string_view headers) {
  const size_t start = lower_case(headers).find("\r\ncontent-disposition:");
  if (start == kAbsent) return std::nullopt;
  return parameter_of(headers.substr(start, headers.find("\r\n", start + 2) - start), "filename");
}

Upload read_form(std::string_view body, const std::string& boundary) {
  constexpr size_t kLongestBoundary = 200, kMostParts = 100, kLongestHeaders = 8192;
  if (boundary.empty() || boundary.size() > kLongestBoundary) fail("the form has no usable boundary");
  const std::string separator = "\r\n--" + boundary;
  // The first needs no line break before it.
  size_t at = body.starts_with(separator.substr(2)) ? 0 : body.find(separator);
  if (at == kAbsent) fail("the form does not hold its boundary");
  at = body.find(boundary, at + 2) + boundary.size();
  std::vector<Upload> files, others;
  while (!body.substr(at).starts_with("--")) {
    const size_t blank = body.substr(at, kLongestHeaders).find("\r\n\r\n");
    const size_t start = at + blank + 4, end = blank == kAbsent ? kAbsent : body.find(separator, start);
    if (end == kAbsent) fail("the form is cut short");
    const std::optional<std::string> name = file_name_in(body.substr(at, blank));
    (name ? files : others).push_back({name.value_or(""), body.substr(start, end - start)});
    if (files.size() + others.size() > kMostParts) fail("the form has more than {} parts", kMostParts);
    at = end + separator.size();
  }
  if (files.empty() && others.size() == 1) return others[0];
  if (files.size() != 1) fail("the form holds {} files; send one picture in each request", files.size());
  if (!others.empty())
    fail("the form holds more than the picture; give settings in the query, as in ?top_k=3");
  return files[0];
}

}  // namespace

const std::string* Request::header(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (key == name) return &value;
  }
  return nullptr;
}

Response json_response(const config::Node& body, int status) {
  return {status, "application/json", config::to_json(body) + '\n'};
}

Response error_response(int status, const std::string& message) {
  Response response = json_response(config::Node::map({{"error", message}}), status);
  if (status == 401) response.headers = {{"WWW-Authenticate", "Bearer"}};
  if (status == 429 || status == 503) response.headers = {{"Retry-After", "1"}};
  return response;
}

void read_target(std::string_view target, Request& request) {
  http_parser_url url{};
  if (target.empty() || http_parser_parse_url(target.data(), target.size(), 0, &url) != 0)
    fail("the request's address is malformed");
  const auto part = [&](int field) {
    return std::string(target.substr(url.field_data[field].off, url.field_data[field].len));
  };
  for (const std::string& segment : split(part(UF_PATH), '/')) {
    if (!segment.empty()) request.path.push_back(percent_decoded(segment));
  }
  for (std::string& pair : split(part(UF_QUERY), '&')) {
    if (pair.empty()) continue;
    std::replace(pair.begin(), pair.end(), '+', ' ');
    const size_t equals = pair.find('=');
    request.query.emplace_back(percent_decoded(pair.substr(0, equals)),
                               equals == kAbsent ? "" : percent_decoded(pair.substr(equals + 1)));
  }
}

Upload upload_of(const Request& request) {
  const std::string* type = request.header("content-type");
  if (!type || !lower_case(*type).starts_with("multipart/form-data")) return {"", request.body};
  return read_form(request.body, parameter_of(*type, "boundary").value_or(""));
}

std::string inflated(std::string_view compressed, size_t limit) {
  constexpr int kEitherHeader = MAX_WBITS + 32;
  constexpr size_t kStep = 1 << 18;
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(compressed.data())),
                  .avail_in = static_cast<uInt>(compressed.size())};
  if (inflateInit2(&stream, kEitherHeader) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> ending(&stream, inflateEnd);
  std::string bytes;
  for (int status = Z_OK; status != Z_STREAM_END;) {
    bytes.resize(stream.total_out + kStep);
    stream.next_out = reinterpret_cast<Bytef*>(&bytes[stream.total_out]);
    stream.avail_out = kStep;
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) fail("the compressed body is damaged");
    if (stream.total_out > limit)
      throw Refusal(413, text("the body expands beyond the limit of {} MiB", limit >> 20));
  }
  bytes.resize(stream.total_out);
  return bytes;
}

std::string lower_case(std::string_view word) {
  std::string lower(word);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::string percent_encoded(std::string_view name, std::string_view special) {
  std::string encoded;
  for (const char letter : name) {
    const auto byte = static_cast<uint8_t>(letter);
    const bool plain = byte >= ' ' && byte != 0x7f && letter != '%' && special.find(letter) == kAbsent;
    encoded += plain ? std::string(1, letter) : text("%{:02X}", byte);
  }
  return encoded;
}

std::string percent_decoded(std::string_view encoded) {
  std::string decoded;
  for (size_t at = 0; at < encoded.size(); ++at) {
    const char* digits = encoded.data() + at + 1;
    uint8_t byte = 0;
    const bool escaped = encoded[at] == '%' && at + 2 < encoded.size() &&
                         std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    decoded += escaped ? static_cast<char>(byte) : encoded[at];
    if (escaped) at += 2;
  }
  return decoded;
}

}  // namespace darter::serve
