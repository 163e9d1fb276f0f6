// `darter track` adds tracks and events to the lines that `darter run` has printed.
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "analytics/scene.h"
#include "base/format.h"
#include "command.h"
#include "run_output.h"

namespace darter::cli {
namespace {

using Json = nlohmann::ordered_json;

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
      if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
      try {
        line = tracked(Json::parse(line)).dump();
      } catch (const Json::exception& error) {
        note(text("error: line {} is no result of a detector ({})", number, error.what()));
        status = kSomeFailed;
        continue;
      }
      output.write(line + '\n');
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

  // Fields that it does not know stay as they are.
  Json tracked(Json line) {
    Result result{.time = line.at("time"), .width = line.at("width"), .height = line.at("height")};
    Json kept = Json::array();
    for (Json& found : line.at("detections")) {
      Detection detection{found.at("id"), found.at("label"), found.at("score"), found.at("box")};
      if (!is_kept(detection)) continue;
      result.detections.push_back(std::move(detection));
      kept.push_back(std::move(found));
    }
    scenes_.try_emplace(line.at("source"), options_).first->second.update(result);
    for (size_t i = 0; i < kept.size(); ++i) {
      kept[i].erase("track");
      if (result.detections[i].track != 0) kept[i]["track"] = result.detections[i].track;
    }
    line["detections"] = std::move(kept);

    const Json added =
        Json::parse(to_json({.events = std::move(result.events), .counts = std::move(result.counts)}));
    for (const char* name : {"events", "counts"}) {
      line.erase(name);
      if (added.contains(name)) line[name] = added[name];
    }
    return line;
  }

  std::string path_ = "-";
  std::vector<std::string> classes_;
  TrackingOptions options_;
  std::map<std::string, analytics::Scene> scenes_;
};

const Registration kTrack("track", "Add tracks, line crossings and zones to a detector's results", 15,
                          make_command<Track>);

}  // namespace
}  // namespace darter::cli
