#include "profile/bench.h"

#include "base/cores.h"
#include "base/format.h"

namespace darter::profile {
namespace {

// The host takes part in such a run, so the copies cannot be timed apart.
Benchmark bench_driven(runtime::Engine& engine, StandIns inputs, const Limit& limit, double start) {
  randomise(inputs.bindings);
  std::vector<runtime::Operand> operands;
  operands.reserve(inputs.bindings.size());
  for (const onnx::Binding& input : inputs.bindings) operands.push_back({input.value.dense()});
  engine.drive(operands);
  const double loaded = now();
  // torchvision's detectors take one picture as [3, H, W].
  const int64_t batch =
      !operands.empty() && operands[0].array.shape().size() == 3 ? 1 : batch_of(inputs.bindings);
  Benchmark result{setting_of(engine, batch),
                   time_runs(engine.context().lanes(), limit, [&] { engine.drive(operands); })};
  result.images_per_second = static_cast<double>(batch) * 1000 / result.timing.median;
  result.load_ms = (loaded - start) * 1000;
  result.notes = std::move(inputs.notes);
  result.notes.emplace_back(
      "the model's sizes depend on data, so its time does too; this is for random input, with the copies, "
      "and "
      "loading includes one run");
  return result;
}

}  // namespace

Benchmark bench(const std::string& path, const Options& options, const ShapeRequest& shapes,
                const Limit& limit) {
  const double start = now();
  runtime::Engine engine(onnx::Model::open(path), options);
  StandIns inputs = choose_inputs(engine.model().header(), shapes);
  std::unique_ptr<plan::Program> program;
  try {
    program = engine.compile(inputs.bindings);
  } catch (const onnx::DependsOnData&) {
    return bench_driven(engine, std::move(inputs), limit, start);
  }
  const double loaded = now();

  randomise(inputs.bindings);
  Workload workload(engine.context(), std::move(program), inputs.bindings);
  Benchmark result{setting_of(engine, batch_of(inputs.bindings)), workload.time(limit)};
  result.images_per_second = static_cast<double>(result.setting.batch) * 1000 / result.timing.median;
  result.load_ms = (loaded - start) * 1000;
  result.upload_ms = workload.time_upload();
  result.download_ms = workload.time_download();
  result.notes = std::move(inputs.notes);
  return result;
}

Benchmark bench_scaling(const std::string& path, const Options& given, const ShapeRequest& shapes,
                        const Limit& limit) {
  Options options = given;
  if (options.device == "auto") options.device = "cpu";
  if (options.device != "cpu")
    fail("--scaling varies the CPU's threads, but the device is {}", options.device);
  const int most = options.threads > 0 ? options.threads : usable_cores();
  std::vector<Benchmark::Scaling> scaling;
  for (options.threads = 1;; ++options.threads) {
    Benchmark result = bench(path, options, shapes, limit);
    const double median = result.timing.median;
    scaling.push_back({options.threads, median, scaling.empty() ? 1 : scaling[0].median_ms / median});
    if (options.threads < most) continue;
    result.scaling = std::move(scaling);
    return result;
  }
}

}  // namespace darter::profile
