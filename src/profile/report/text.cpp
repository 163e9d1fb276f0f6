// The text of `bench`, `inspect` and `profile`.
#include "base/format.h"
#include "profile/report/report.h"
#include "profile/report/table.h"

namespace darter::profile {
namespace {

std::string list_shapes(const std::vector<Shape>& shapes) {
  std::vector<std::string> items;
  for (const Shape& shape : shapes) {
    std::vector<std::string> extents;
    extents.reserve(shape.size());
    for (const int64_t extent : shape) extents.push_back(std::to_string(extent));
    items.push_back(shape.empty() ? "scalar" : joined(extents, "x"));
  }
  return joined(items, " ");
}

std::string list_lines(std::string_view heading, const std::vector<std::string>& lines) {
  std::string result = lines.empty() ? "" : text("\n{}\n", heading);
  for (const std::string& line : lines) result += text("  {}\n", printable(line));
  return result;
}

std::string list_signatures(const onnx::Header& header) {
  Table table("llll", {});
  for (const auto* list : {&header.inputs, &header.outputs}) {
    for (const onnx::Signature& each : *list) {
      table.add({list == &header.inputs ? "input" : "output", each.name, std::string(name_of(each.dtype)),
                 runtime::declared_shape(each)});
    }
  }
  return table.str();
}

// One column for each target.
std::string compare_targets(Targets targets, int64_t batch) {
  if (targets.empty()) return {};
  const auto amount = [](std::optional<double> value) {
    return !value ? "-" : *value < 1000 ? text("{:.3g}", *value) : text("{:.0f}", *value);
  };
  std::vector<std::vector<std::string>> rows{{""},
                                             {"precision"},
                                             {"latency, at least (ms)"},
                                             {"  set by"},
                                             {"  if no layers are fused or cached (ms)"},
                                             {"30 fps streams, at most"},
                                             {"streams a watt, at most"},
                                             {"streams for 1000 of its price, at most"}};
  for (const TargetBounds& each : targets) {
    const std::string cells[] = {each.target.name,
                                 each.target.precision,
                                 amount(each.latency_ms),
                                 each.bound,
                                 amount(each.layer_by_layer_ms),
                                 amount(each.streams),
                                 amount(each.streams_per_watt),
                                 amount(each.streams_per_1000)};
    for (size_t row = 0; row < rows.size(); ++row) rows[row].push_back(cells[row]);
  }
  Table table("l" + std::string(targets.size(), 'r'), {});
  for (std::vector<std::string>& row : rows) table.add(std::move(row));
  return text(
      "\nBounds on other hardware at batch {}, from quoted peaks. They are not measurements or "
      "forecasts.\n{}",
      batch, table.str());
}

std::string list_stages(const PipelineTimes& pipeline) {
  Table table("lrr", {"stage", "ms a frame", "frames/s alone"});
  for (const PipelineTimes::Stage& stage : pipeline.stages) {
    table.add({stage.name, text("{:.3f}", stage.ms_per_frame),
               stage.ms_per_frame > 0 ? text("{:.0f}", 1000 / stage.ms_per_frame) : "-"});
  }
  return text("\nPipeline: {} frames of {} at {:.1f} frames/s. The stages work side by side.\n{}",
              pipeline.frames, printable(pipeline.source), pipeline.frames_per_second, table.str());
}

std::string list_steps(const Profile& profile) {
  Table table("rrrrrrllll",
              {"#", "ms", "time", "FLOP/s", "bytes/s", "of roof", "bound", "kernel", "output", "name"});
  for (size_t i = 0; i < profile.steps.size(); ++i) {
    const Layer& layer = profile.inspection.layers[i];
    const Measured& step = profile.steps[i];
    const auto rate = [&](int64_t amount) { return scaled(static_cast<double>(amount) * 1000 / step.ms); };
    table.add({std::to_string(i), text("{:.4f}", step.ms), text("{:.1f}%", 100 * step.ms / profile.steps_ms),
               rate(layer.cost.flops), rate(layer.cost.bytes), text("{:.0f}%", 100 * step.share()),
               std::string(name_of(step.bound)), layer.kernel, list_shapes(layer.outputs), layer.name});
  }
  return table.str();
}

}  // namespace

std::string to_text(const Benchmark& benchmark) {
  const Timing& timing = benchmark.timing;
  Table table("ll", {});
  table.add({"latency", text("{:.4f} ms median, {:.4f} p99, {:.4f} least, of {} runs", timing.median,
                             timing.p99, timing.least, timing.runs)});
  table.add({"throughput", text("{:.1f} images/s", benchmark.images_per_second)});
  if (benchmark.setting.device != "cpu") {
    table.add({"copies", text("{:.4f} ms in, {:.4f} ms out, from pinned memory; not in the latency",
                              benchmark.upload_ms, benchmark.download_ms)});
  }
  table.add({"load", text("{:.1f} ms", benchmark.load_ms)});
  std::string result = text("{}\n{}", describe(benchmark.setting), table.str());
  if (benchmark.scaling.empty()) return result;

  Table scaling("rrrrrr", {"threads", "median ms", "speed-up", "efficiency", "overhead ms", "cost ms"});
  for (const Benchmark::Scaling& row : benchmark.scaling) {
    scaling.add({std::to_string(row.threads), text("{:.4f}", row.median_ms), text("{:.2f}", row.speedup),
                 text("{:.0f}%", 100 * row.efficiency()), text("{:.4f}", row.overhead_ms()),
                 text("{:.4f}", row.cost_ms())});
  }
  return result + "\n" + scaling.str();
}

std::string to_text(const Inspection& inspection, Targets targets) {
  const onnx::Header& header = inspection.header;
  std::string result = text("Opset {}, from {}\n{}", header.opset,
                            header.producer.empty() ? "an unnamed exporter" : printable(header.producer),
                            list_signatures(header));
  if (!header.unsupported.empty()) return result + list_lines("Unsupported:", header.unsupported);

  Table table("rlllrrrrrrl", {"#", "op", "input", "output", "parameters", "MACs", "FLOPs", "bytes",
                              "FLOP/byte", "im2col bytes", "nodes"});
  for (size_t i = 0; i < inspection.layers.size(); ++i) {
    const Layer& layer = inspection.layers[i];
    table.add({std::to_string(i), layer.op, list_shapes(layer.inputs), list_shapes(layer.outputs),
               scaled(layer.parameters), scaled(layer.cost.macs), scaled(layer.cost.flops),
               scaled(layer.cost.bytes), text("{:.1f}", layer.intensity()),
               layer.im2col_bytes > 0 ? scaled(layer.im2col_bytes) : "-", joined(layer.nodes, " + ")});
  }
  const ir::Cost& total = inspection.total;
  result += text("\nSteps on {}. Images are NHWC.\n{}\n", describe(inspection.setting), table.str());
  result += text("{} parameters, {}MAC, {}FLOP, {}B moved, an arena of {}\n", header.parameters,
                 scaled(total.macs), scaled(total.flops), scaled(total.bytes),
                 binary_size(static_cast<int64_t>(inspection.arena_bytes)));
  result +=
      text("Convolutions and matrix multiplications take exactly {} multiplications and {} additions.\n",
           total.multiplications, total.additions);
  return result + list_lines("Nearly fused:", inspection.near_misses) +
         compare_targets(targets, inspection.setting.batch);
}

std::string to_text(const Profile& profile, Targets targets) {
  const Setting& setting = profile.inspection.setting;
  std::string result =
      text("{}\nMeasured roofline: {}FLOP/s, {}B/s, {:.2f} us a step\n\n{}\n", describe(setting),
           scaled(profile.peaks.flops_at(setting.precision)), scaled(profile.peaks.bytes_per_second),
           profile.peaks.step_ms * 1000, list_steps(profile));
  const double difference = profile.steps_ms - profile.plan_ms;
  result +=
      text("The steps sum to {:.4f} ms, each timed alone. The whole plan takes {:.4f} ms: {:.4f} ms {}.\n",
           profile.steps_ms, profile.plan_ms, std::abs(difference),
           difference < 0            ? "more"
           : setting.device == "cpu" ? "less"
                                     : "less, as its kernels overlap");
  if (profile.pipeline) result += list_stages(*profile.pipeline);
  result += compare_targets(targets, setting.batch);

  if (profile.suggestions.empty()) return result + "\nNo change is estimated to gain 1% or more.\n";
  Table changes("rl", {});
  for (const Suggestion& each : profile.suggestions)
    changes.add({text("{:.3f} ms", each.gain_ms), each.change});
  return result + "\nWhat would gain most, estimated for one batch of this size:\n" + changes.str();
}

}  // namespace darter::profile
