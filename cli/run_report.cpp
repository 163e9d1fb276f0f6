#include "run_report.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/format.h"
#include "command.h"

namespace darter::cli {
namespace {

double frames_per_second(const Summary& summary) {
  return static_cast<double>(summary.frames) / std::max(summary.elapsed.count(), 1e-6);
}

std::string counted(int64_t count, const char* noun) {
  return text("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string progress_line(const Summary& summary) {
  std::string line;
  if (summary.progress) {
    constexpr int kWidth = 24;
    const int filled = static_cast<int>(*summary.progress * kWidth);
    line = text("[{}{}] {:3.0f}%", std::string(filled, '#'), std::string(kWidth - filled, '-'),
                *summary.progress * 100);
  } else {
    const auto up = std::count_if(summary.streams.begin(), summary.streams.end(),
                                  [](const Summary::Stream& stream) { return stream.up; });
    line = text("{} of {} up", up, counted(static_cast<int64_t>(summary.streams.size()), "source"));
  }
  line += text("  {}  {:.1f} fps", counted(summary.frames, "frame"), frames_per_second(summary));
  return summary.dropped == 0 ? line : line + text("  {} dropped", summary.dropped);
}

std::string stage_lines(const Summary& summary) {
  std::string times;
  const Summary::Stage* slowest = &summary.stages.front();
  for (const Summary::Stage& stage : summary.stages) {
    if (stage.busy.count() > slowest->busy.count()) slowest = &stage;
    const double milliseconds = stage.busy.count() * 1000 / static_cast<double>(summary.frames);
    if (milliseconds >= 0.0005)
      times += text("{} {} {:.3f}", times.empty() ? "" : ",", stage.name, milliseconds);
  }
  return text("ms a frame:{}\nslowest stage: {}, busy {:.0f}% of the time", times, slowest->name,
              100 * (slowest->busy / summary.elapsed));
}

}  // namespace

Report::Report(RunGroup& run)
    : run_(run),
      has_terminal_(isatty(STDERR_FILENO)),
      shares_terminal_(has_terminal_ && isatty(STDOUT_FILENO)) {}

void Report::update() {
  const auto now = std::chrono::steady_clock::now();
  const bool due = Seconds(now - updated_).count() >= kInterval.count();
  if (due) {
    updated_ = now;
    print_notices();
  }
  if (has_terminal_ && (due || !bar_shown_)) {
    std::fprintf(stderr, "\r%s\x1b[K", progress_line(run_.summary()).c_str());
    bar_shown_ = true;
  }
}

void Report::make_way_for_output() {
  if (shares_terminal_) erase_bar();
}

void Report::erase_bar() {
  if (bar_shown_) std::fputs("\r\x1b[K", stderr);
  bar_shown_ = false;
}

void Report::print_notices() {
  erase_bar();
  for (const Notice& notice : run_.take_notices()) {
    note(text("{}: {}: {}", notice.failed ? "error" : "warning", notice.source, notice.message));
  }
}

void Report::print_summary() {
  print_notices();
  const Summary summary = run_.summary();
  int on_nvdec = 0;
  for (const Summary::Stream& stream : summary.streams) {
    on_nvdec += stream.nvdec ? 1 : 0;
    if (!stream.live) continue;
    note(text("{}: {}, {} dropped, {}", stream.name.empty() ? stream.source : stream.name,
              counted(stream.frames, "frame"), stream.dropped, counted(stream.reconnects, "reconnect")));
  }
  std::string line = text("{} in {:.2f} s: {:.1f} fps", counted(summary.frames, "frame"),
                          summary.elapsed.count(), frames_per_second(summary));
  if (summary.batches > 0) {
    line +=
        text(", {:.1f} a batch", static_cast<double>(summary.frames) / static_cast<double>(summary.batches));
  }
  if (on_nvdec > 0) line += text(", {} on NVDEC", counted(on_nvdec, "video"));
  if (summary.dropped > 0) line += text(", {} dropped", summary.dropped);
  if (summary.failed_sources > 0) line += text(", {} failed", counted(summary.failed_sources, "source"));
  note(line);
  if (summary.frames > 0 && !summary.stages.empty()) note(stage_lines(summary));
}

}  // namespace darter::cli
