// darter run: sources in, one JSON line a frame out.
#include <algorithm>

#include "base/file.h"
#include "base/format.h"
#include "command.h"
#include "darter/pipeline.h"
#include "run_output.h"
#include "run_report.h"
#include "run_resume.h"
#include "run_signals.h"
#include "serve/metrics_server.h"

namespace darter::cli {
namespace {

// One source a line. Blank lines and those that start with '#' are left out.
std::vector<std::string> read_source_list(const std::string& path) {
  constexpr size_t kLargestList = size_t{1} << 28;
  std::string content = read_file(path, kLargestList);
  if (content.find('\0') != std::string::npos) {
    fail("{} is not UTF-8 text; save it as UTF-8, with one source a line", path);
  }
  if (content.starts_with("\xef\xbb\xbf")) content.erase(0, 3);
  std::replace(content.begin(), content.end(), '\r', '\n');
  std::vector<std::string> sources;
  for (const std::string& line : split(content, '\n')) {
    const size_t first = line.find_first_not_of(" \t");
    if (first == std::string::npos || line[first] == '#') continue;
    sources.push_back(line.substr(first, line.find_last_not_of(" \t") + 1 - first));
  }
  return sources;
}

class RunCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add_positional("MODEL", "An ONNX file", model_);
    flags
        .add_positional("SOURCE", "An image, a folder, a video, a URL, /dev/videoN, or - for standard input",
                        sources_)
        .required = false;
    flags.add("--source-list", "FILE", "A file that names more sources, one on each line", source_lists_);
    flags.add(options::table_of(pipeline_options_));
    flags.add_plugins();
    flags.add(options::table_of(run_options_));
    flags.add("--resume", "FILE", "Skip what this output of an interrupted run already holds",
              [&](const std::string& path) { run_options_.resume = read_finished(path); });
    flags.add("--metrics", "[HOST:]PORT", "Serve /metrics and /healthz (default host: 127.0.0.1)", metrics_);
  }

  int run() override {
    std::vector<Source> sources(sources_.begin(), sources_.end());
    for (const std::string& list : source_lists_) {
      for (std::string& source : read_source_list(list)) sources.emplace_back(std::move(source));
    }
    if (sources.empty())
      fail("there is no source; name an image, a folder, a video or a URL after the model");

    StopSignals signals;
    std::optional<serve::MetricsServer> metrics;
    if (!metrics_.empty()) note("metrics: " + metrics.emplace(metrics_).url());
    Pipeline pipeline(model_, pipeline_options_);
    for (const std::string& line : pipeline.notes()) note(line);
    const auto run = std::make_shared<Run>(pipeline.run(sources, run_options_));
    const StopSignals::Scope cancelling(signals, [run] { run->cancel(); });
    if (metrics) metrics->serve(run);

    Report report(*run);
    try {
      print_results(*run, report);
    } catch (const Error&) {
      run->cancel();
      report.print_notices();
      throw;
    }
    report.print_summary();
    if (signals.exit_status() != 0) return signals.exit_status();
    return run->summary().failed_sources > 0 ? kSomeFailed : kDone;
  }

 private:
  static void print_results(Run& run, Report& report) {
    LineWriter output;
    for (;;) {
      report.update();
      if (!run.wait(Report::kInterval)) continue;
      const std::optional<Result> result = run.next();
      if (!result) return;
      report.make_way_for_output();
      output.write(to_json(*result) + '\n');
    }
  }

  std::string model_, metrics_;
  std::vector<std::string> sources_, source_lists_;
  PipelineOptions pipeline_options_;
  RunOptions run_options_{.output_dir = "darter-output"};
};

const Registration kRun("run", "Run a model on images, videos and live streams", 10,
                        make_command<RunCommand>);

}  // namespace
}  // namespace darter::cli
