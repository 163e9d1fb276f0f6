#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace darter {

// These fail unless the whole text is a number in the range.
int64_t parse_integer(const std::string& value, int64_t least, int64_t most);
double parse_number(const std::string& value, double least, double most);
std::vector<std::string> split(const std::string& value, char separator);

}  // namespace darter
