#include "run_resume.h"

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/format.h"
#include "media/sources/location.h"

namespace darter::cli {
namespace {

using Json = nlohmann::json;

bool is_standard_output(const std::string& path) {
  struct stat file {
  }, output{};
  return stat(path.c_str(), &file) == 0 && fstat(STDOUT_FILENO, &output) == 0 && S_ISREG(file.st_mode) &&
         file.st_dev == output.st_dev && file.st_ino == output.st_ino;
}

std::optional<std::pair<std::string, int64_t>> source_and_frame(const std::string& line) {
  const auto keeps = [](int depth, Json::parse_event_t event, const Json& parsed) {
    return depth != 1 || event != Json::parse_event_t::key || parsed == "source" || parsed == "frame";
  };
  try {
    const Json result = Json::parse(line, keeps);
    return std::pair(result.at("source").get<std::string>(), result.at("frame").get<int64_t>());
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace

std::map<std::string, int64_t> read_finished(const std::string& path) {
  std::map<std::string, int64_t> finished;
  std::ifstream file(path, std::ios::binary);
  if (!file && errno == ENOENT) return finished;
  if (!file) fail("cannot open {}: {}", path, std::generic_category().message(errno));

  std::string line, last_picture;
  off_t whole_bytes = 0;
  for (int64_t number = 1; std::getline(file, line); ++number, whole_bytes += std::ssize(line) + 1) {
    const auto found = source_and_frame(line);
    const bool is_torn = file.eof() && !found && line.starts_with('{');
    if (!found && !is_torn && line.find_first_not_of(" \t\r") != std::string::npos)
      fail("line {} of {} is no result of `darter run`", number, path);
    if (file.eof() && is_standard_output(path) &&
        (is_torn ? ftruncate(STDOUT_FILENO, whole_bytes) : write(STDOUT_FILENO, "\n", 1)) < 0) {
      fail("cannot mend the end of {}: {}", path, std::generic_category().message(errno));
    }
    if (!found) continue;
    const auto& [source, frame] = *found;
    int64_t& last = finished.try_emplace(source, frame).first->second;
    last = std::max(last, frame);
    if (!media::names_a_picture(source) || source == last_picture) continue;
    // Pictures come in order, so only the last one can have pages left.
    if (!last_picture.empty()) finished[last_picture] = std::numeric_limits<int64_t>::max();
    last_picture = source;
  }
  if (file.bad()) fail("cannot read {}: {}", path, std::generic_category().message(errno));
  return finished;
}

}  // namespace darter::cli
