#include "serve/metrics.h"

#include <algorithm>
#include <unordered_set>

#include "base/format.h"
#include "config/node.h"

namespace darter::serve {
namespace {

using Stream = Summary::Stream;

// A source that is given twice still needs series of its own.
std::vector<std::string> source_labels(const Summary& summary) {
  std::vector<std::string> labels;
  std::unordered_set<std::string> taken;
  for (const Stream& stream : summary.streams) {
    std::string value = label_value(stream.name.empty() ? stream.source : stream.name);
    while (!taken.insert(value).second) value += text(" #{}", labels.size() + 1);
    labels.push_back(text("source=\"{}\"", value));
  }
  return labels;
}

std::string count_series(const Summary& summary, const std::vector<std::string>& labels) {
  std::string lines, zones;
  for (size_t i = 0; i < labels.size(); ++i) {
    for (const Count& count : summary.streams[i].counts) {
      const std::string label = text("{},name=\"{}\"", labels[i], label_value(count.name));
      if (count.is_zone) {
        zones += text("darter_zone_inside{{{}}} {}\n", label, count.inside);
        continue;
      }
      lines += text("darter_line_crossings_total{{{},direction=\"left\"}} {}\n", label, count.left) +
               text("darter_line_crossings_total{{{},direction=\"right\"}} {}\n", label, count.right);
    }
  }
  return metric_heading("line_crossings_total", "counter", "Tracks that crossed the line.") + lines +
         metric_heading("zone_inside", "gauge", "Objects that are in the zone.") + zones;
}

}  // namespace

// Prometheus refuses a whole page for one label that is not UTF-8.
std::string label_value(const std::string& name) {
  std::string escaped;
  const config::Node repaired = config::parse_json(config::to_json(name));
  for (const char letter : repaired.scalar) {
    if (letter == '\\' || letter == '"' || letter == '\n') escaped += '\\';
    escaped += letter == '\n' ? 'n' : letter;
  }
  return escaped;
}

std::string metric_heading(const char* name, const char* type, const char* help) {
  return text("# HELP darter_{0} {2}\n# TYPE darter_{0} {1}\n", name, type, help);
}

std::string metric(const char* name, const char* type, const char* help, int64_t value) {
  return metric_heading(name, type, help) + text("darter_{} {}\n", name, value);
}

std::string latency_series(const char* name, const std::string& label, std::span<const int64_t> counts,
                           Seconds sum) {
  std::string lines;
  int64_t count = 0;
  for (size_t bucket = 0; bucket < counts.size(); ++bucket) {
    count += counts[bucket];
    const auto& bounds = Summary::kLatencyBounds;
    const std::string bound = bucket < bounds.size() ? text("{}", bounds[bucket]) : "+Inf";
    lines += text("darter_{}_bucket{{{},le=\"{}\"}} {}\n", name, label, bound, count);
  }
  return lines +
         text("darter_{0}_sum{{{1}}} {2}\ndarter_{0}_count{{{1}}} {3}\n", name, label, sum.count(), count);
}

std::string metrics_page(Summary summary) {
  std::erase_if(summary.streams,
                [](const Stream& stream) { return stream.ended && !stream.live && stream.name.empty(); });
  std::string page;
  const std::vector<std::string> labels = source_labels(summary);
  const auto per_source = [&](const char* name, const char* type, const char* help, auto Stream::*value) {
    page += metric_heading(name, type, help);
    for (size_t i = 0; i < labels.size(); ++i) {
      page += text("darter_{}{{{}}} {}\n", name, labels[i], int64_t{summary.streams[i].*value});
    }
  };
  per_source("source_frames_total", "counter", "Frames that became results.", &Stream::frames);
  per_source("source_dropped_total", "counter", "Frames dropped under overload.", &Stream::dropped);
  per_source("source_reconnects_total", "counter", "Times that the source came back.", &Stream::reconnects);
  per_source("source_up", "gauge", "Whether the source is delivering frames.", &Stream::up);
  page += metric_heading("source_latency_seconds", "histogram", "From a frame's arrival to its result.");
  for (size_t i = 0; i < labels.size(); ++i) {
    const Stream& stream = summary.streams[i];
    page += latency_series("source_latency_seconds", labels[i], stream.latency_counts, stream.latency_sum);
  }
  page += count_series(summary, labels);

  page += metric_heading("stage_seconds_total", "counter",
                         "Time that a stage was busy, averaged over its threads.");
  for (const Summary::Stage& stage : summary.stages) {
    page += text("darter_stage_seconds_total{{stage=\"{}\"}} {}\n", stage.name, stage.busy.count());
  }
  if (summary.batches >= 0)
    page += metric("batches_total", "counter", "Batches that the model ran.", summary.batches);
  return page +
         metric("frames_total", "counter", "Results of all sources, images included.", summary.frames) +
         metric("failed_sources_total", "counter", "Sources that were given up.", summary.failed_sources);
}

Summary combine(const std::vector<Summary>& summaries, bool share_batches) {
  Summary all{.progress = 0};
  for (const Summary& one : summaries) {
    all.elapsed = std::max(all.elapsed, one.elapsed);
    all.frames += one.frames;
    all.dropped += one.dropped;
    all.batches += one.batches;
    all.failed_sources += one.failed_sources;
    all.stalled |= one.stalled;
    if (!one.progress) all.progress.reset();
    if (all.progress) *all.progress += *one.progress / static_cast<double>(summaries.size());
    all.streams.insert(all.streams.end(), one.streams.begin(), one.streams.end());
    for (const Summary::Stage& stage : one.stages) {
      const auto known = std::find_if(all.stages.begin(), all.stages.end(),
                                      [&](const Summary::Stage& other) { return other.name == stage.name; });
      (known == all.stages.end() ? all.stages.emplace_back(Summary::Stage{stage.name}) : *known).busy +=
          stage.busy;
    }
  }
  if (share_batches) {
    all.batches = -1;
    all.stages.clear();
  }
  return all;
}

}  // namespace darter::serve
