#include "serve/metrics.h"

#include <nlohmann/json.hpp>
#include <unordered_set>

#include "base/format.h"

namespace darter::serve {
namespace {

using Stream = Summary::Stream;

// Prometheus refuses a whole page for one label that is not UTF-8.
std::string label_value(const std::string& name) {
  const std::string json =
      nlohmann::json(name).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  std::string escaped;
  for (const char letter : nlohmann::json::parse(json).get<std::string>()) {
    if (letter == '\\' || letter == '"' || letter == '\n') escaped += '\\';
    escaped += letter == '\n' ? 'n' : letter;
  }
  return escaped;
}

// A source that is given twice still needs series of its own.
std::vector<std::string> source_labels(const Summary& summary) {
  std::vector<std::string> labels;
  std::unordered_set<std::string> taken;
  for (const Stream& stream : summary.streams) {
    std::string value = label_value(stream.source);
    while (!taken.insert(value).second) value += text(" #{}", labels.size() + 1);
    labels.push_back(text("source=\"{}\"", value));
  }
  return labels;
}

std::string heading(const char* name, const char* type, const char* help) {
  return text("# HELP darter_{0} {2}\n# TYPE darter_{0} {1}\n", name, type, help);
}

std::string latency_series(const Stream& stream, const std::string& label) {
  std::string lines;
  int64_t count = 0;
  for (size_t bucket = 0; bucket < stream.latency_counts.size(); ++bucket) {
    count += stream.latency_counts[bucket];
    const auto& bounds = Summary::kLatencyBounds;
    const std::string bound = bucket < bounds.size() ? text("{}", bounds[bucket]) : "+Inf";
    lines += text("darter_source_latency_seconds_bucket{{{},le=\"{}\"}} {}\n", label, bound, count);
  }
  return lines + text("darter_source_latency_seconds_sum{{{}}} {}\n", label, stream.latency_sum.count()) +
         text("darter_source_latency_seconds_count{{{}}} {}\n", label, count);
}

}  // namespace

std::string metrics_page(Summary summary) {
  std::erase_if(summary.streams, [](const Stream& stream) { return stream.ended && !stream.live; });
  std::string page;
  const std::vector<std::string> labels = source_labels(summary);
  const auto per_source = [&](const char* name, const char* type, const char* help, auto Stream::*value) {
    page += heading(name, type, help);
    for (size_t i = 0; i < labels.size(); ++i) {
      page += text("darter_{}{{{}}} {}\n", name, labels[i], int64_t{summary.streams[i].*value});
    }
  };
  per_source("source_frames_total", "counter", "Frames that became results.", &Stream::frames);
  per_source("source_dropped_total", "counter", "Frames dropped under overload.", &Stream::dropped);
  per_source("source_reconnects_total", "counter", "Times that the source came back.", &Stream::reconnects);
  per_source("source_up", "gauge", "Whether the source is delivering frames.", &Stream::up);
  page += heading("source_latency_seconds", "histogram", "From a frame's arrival to its result.");
  for (size_t i = 0; i < labels.size(); ++i) page += latency_series(summary.streams[i], labels[i]);

  page += heading("stage_seconds_total", "counter", "Time that a stage was busy, averaged over its threads.");
  for (const Summary::Stage& stage : summary.stages) {
    page += text("darter_stage_seconds_total{{stage=\"{}\"}} {}\n", stage.name, stage.busy.count());
  }
  const auto total = [&](const char* name, const char* help, int64_t value) {
    page += heading(name, "counter", help) + text("darter_{} {}\n", name, value);
  };
  total("frames_total", "Results of all sources, images included.", summary.frames);
  total("batches_total", "Batches that the model ran.", summary.batches);
  total("failed_sources_total", "Sources that were given up.", summary.failed_sources);
  return page;
}

}  // namespace darter::serve
