// `darter track` adds tracks and events to the lines that `darter run` has printed.
#include <algorithm>
#include <fstream>
#include <iostream>

#include "analytics/saved_line.h"
#include "analytics/scene.h"
#include "base/format.h"
#include "command.h"
#include "run_output.h"

namespace darter::cli {
namespace {

class Track : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add_positional("FILE", "The lines of `darter run` (default: standard input)", path_).required =
        false;
    flags.add("--classes", "A,B,...", "Keep only the detections with these labels or ids",
              [&](const std::string& value) { classes_ = split(value, ','); });
    flags.add(options::table_of(options_));
  }

  int run() override {
    analytics::check(options_);
    std::ios::sync_with_stdio(false);
    std::ifstream file;
    if (path_ != "-") file.open(path_);
    std::istream& input = path_ == "-" ? std::cin : file;
    if (!input) fail("cannot open {}: {}", path_, std::generic_category().message(errno));

    const LineWriter output;
    int status = kDone;
    std::string line;
    for (int64_t number = 1; std::getline(input, line); ++number) {
      if (line.starts_with("\xef\xbb\xbf")) line.erase(0, 3);
      if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
      try {
        saved_.read(line);
      } catch (const Error& error) {
        note(text("error: line {} is no result of a detector ({})", number, error.what()));
        status = kSomeFailed;
        continue;
      }
      output.write(tracked());
    }
    if (input.bad()) fail("cannot read {}: {}", path_, std::generic_category().message(errno));
    return status;
  }

 private:
  bool is_kept(const Detection& detection) const {
    return classes_.empty() || std::any_of(classes_.begin(), classes_.end(), [&](const std::string& name) {
             return name == detection.label || name == std::to_string(detection.id);
           });
  }

  const std::string& tracked() {
    Result& result = saved_.result;
    saved_.keep([&](const Detection& detection) { return is_kept(detection); });
    scenes_.try_emplace({result.source, result.name}, options_).first->second.update(result);
    written_.clear();
    saved_.write(written_);
    if (result.counts.empty()) return written_ += "}\n";
    const std::string added = to_json({.events = result.events, .counts = result.counts});
    return written_.append(added, added.find(",\"events\":")) += '\n';
  }

  std::string path_ = "-";
  std::vector<std::string> classes_;
  TrackingOptions options_;
  analytics::SavedLine saved_;
  std::string written_;
  std::map<std::pair<std::string, std::string>, analytics::Scene> scenes_;  // By source and name.
};

const Registration kTrack("track", "Add tracks, line crossings and zones to a detector's results", 15,
                          make_command<Track>);

}  // namespace
}  // namespace darter::cli
