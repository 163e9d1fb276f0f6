#include "base/parse.h"

#include <charconv>

#include "base/format.h"

namespace darter {
namespace {

template <class T>
T parse(const std::string& value, const char* kind, T least, T most) {
  T number{};
  const char* end = value.data() + value.size();
  const std::from_chars_result result = std::from_chars(value.data(), end, number);
  const bool in_range = number >= least && number <= most;  // Not so for NaN.
  if (result.ec != std::errc{} || result.ptr != end || !in_range) {
    fail("'{}' is not a {} from {} to {}", value, kind, least, most);
  }
  return number;
}

}  // namespace

int64_t parse_integer(const std::string& value, int64_t least, int64_t most) {
  return parse(value, "whole number", least, most);
}

double parse_number(const std::string& value, double least, double most) {
  return parse(value, "number", least, most);
}

std::vector<std::string> split(const std::string& value, char separator) {
  std::vector<std::string> parts(1);
  for (const char letter : value) {
    if (letter == separator) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

}  // namespace darter
