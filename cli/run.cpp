// darter run: sources in, one JSON line a frame out.
#include <algorithm>
#include <set>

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
    flags.add_positional("MODEL", "An ONNX file", model_).required = false;
    flags
        .add_positional("SOURCE", "An image, a folder, a video, a URL, /dev/videoN, or - for standard input",
                        sources_)
        .required = false;
    flags.add("--source-list", "FILE", "A file that names more sources, one on each line", source_lists_);
    flags.add("--config", "FILE", "A pipeline file of models and streams, in place of MODEL and SOURCE",
              invocation_.file);
    flags.add(config::recording(options::table_of(pipeline_options_), invocation_.flags));
    flags.add_plugins();
    flags.add(config::recording(options::table_of(run_options_), invocation_.flags));
    flags.add("--resume", "FILE", "Skip what this output of an interrupted run already holds",
              [&](const std::string& path) { run_options_.resume = read_finished(path); });
    flags.add("--metrics", "[HOST:]PORT", "Serve /metrics and /healthz (default host: 127.0.0.1)", metrics_);
  }

  int run() override {
    const std::vector<Source> sources = gather_sources();
    const std::optional<config::PipelineFile> file = read_config(sources);

    StopSignals signals;
    RunGroup runs;
    std::optional<serve::MetricsServer> metrics;
    if (!metrics_.empty()) note("metrics: " + metrics.emplace(metrics_).url());
    file ? runs.start(*file) : runs.start(model_, pipeline_options_, sources, run_options_);
    const StopSignals::Scope cancelling(signals, [&] { runs.cancel(); });
    if (metrics) metrics->serve([&] { return runs.summary(); }, [&] { return runs.metrics(); });

    Report report(runs);
    try {
      print_results(runs, report);
    } catch (const Error&) {
      runs.cancel();
      report.print_notices();
      throw;
    }
    report.print_summary();
    if (signals.exit_status() != 0) return signals.exit_status();
    return runs.summary().failed_sources > 0 ? kSomeFailed : kDone;
  }

 private:
  std::vector<Source> gather_sources() const {
    std::vector<Source> sources(sources_.begin(), sources_.end());
    for (const std::string& list : source_lists_) {
      for (std::string& source : read_source_list(list)) sources.emplace_back(std::move(source));
    }
    if (!invocation_.file.empty()) return sources;
    if (model_.empty()) fail("MODEL is required: name an ONNX file and its sources, or give --config");
    if (sources.empty())
      fail("there is no source; name an image, a folder, a video or a URL after the model");
    return sources;
  }

  std::optional<config::PipelineFile> read_config(const std::vector<Source>& sources) const {
    if (invocation_.file.empty()) return std::nullopt;
    if (!model_.empty() || !sources.empty() || !run_options_.name.empty())
      fail("with --config, the file names the models and the sources; leave out the others");
    config::PipelineFile file = config::read_pipeline_file(invocation_);
    if (file.streams.empty()) fail("{} has no streams, so there is nothing to run", invocation_.file);
    std::set<std::string> seen;
    for (config::StreamEntry& stream : file.streams) {
      stream.options.resume = run_options_.resume;
      if (!run_options_.resume.empty() && !seen.insert(stream.source).second)
        fail("--resume goes by source, and the stream '{}' has that of another", stream.name);
    }
    return file;
  }

  static void print_results(RunGroup& run, Report& report) {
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
  config::Invocation invocation_{.defaults = run_options_};
};

const Registration kRun("run", "Run a model on images, videos and live streams", 10,
                        make_command<RunCommand>);

}  // namespace
}  // namespace darter::cli
