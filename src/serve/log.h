#pragma once

#include <cstdio>
#include <string>

namespace darter::serve {

inline void log_line(const std::string& line) { std::fprintf(stderr, "%s\n", line.c_str()); }

}  // namespace darter::serve
