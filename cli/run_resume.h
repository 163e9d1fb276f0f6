#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace darter::cli {

// RunOptions::resume, from the lines that an earlier run has printed. A file that does not exist yet has
// none. If standard output is appended to that file, a last line that was cut short is removed.
std::map<std::string, int64_t> read_finished(const std::string& path);

}  // namespace darter::cli
