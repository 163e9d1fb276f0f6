#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/format.h"
#include "command.h"
#include "frames.h"
#include "profile/bench.h"
#include "quantise/agreement.h"
#include "quantise/quantise.h"
#include "vision/setup.h"
#include "vision/task.h"

namespace darter::cli {
namespace {

using quantise::Agreement;

// A smaller gain is not worth any loss of accuracy.
constexpr double kLeastSpeedUp = 1.1;

// The output is written under another name until it is whole, so that a failure leaves what was there.
class Draft {
 public:
  explicit Draft(const std::string& target) : path(text("{}.{}.part", target, getpid())) {
    write_file(path, {});
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { std::remove(path.c_str()); }

  const std::string path;
};

// A terminal sees the count rise, and a log only where each stage starts.
void show_progress(std::string_view stage, size_t done, size_t total) {
  static std::string last;
  const bool counts = stage == last && !stage.starts_with("comparing");
  last = stage;
  if (isatty(STDERR_FILENO) == 1 && counts) std::fputs("\033[A\033[K", stderr);
  if (isatty(STDERR_FILENO) == 1 || !counts) note(text("{}: {} of {}", stage, done, total));
}

class Quantize : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add_positional("MODEL", "An ONNX file in floats", model_);
    flags.add_positional("SOURCE", "Images, videos or folders like those that the model will see", sources_);
    flags.add("-o,--output", "FILE", "Where to write the quantised ONNX file", output_).required = true;
    flags.add("--to", "FORMAT", "The number format; only Hopper gains from fp8 (default: int8)", format_)
        .choices = {"int8", "fp8"};
    flags.add("--min-agreement", "X",
              "How well the results must agree with the original's, from 0 to 1 (default: 0.96)",
              least_agreement_, 0, 1);
    flags.add("--frames", "N", "The most frames to use; half calibrate, and half check (default: 200)",
              most_frames_, 2, 10'000);
    flags.add_switch("--json", "Print the report as JSON", json_);
    options::Table table = options::table_of(options_.engine);
    std::erase_if(table, [](const options::Option& option) {
      return option.name != "device" && option.name != "threads";
    });
    flags.add(table);
    flags.add(options::table_of(options_.task));
    flags.add_plugins();
  }

  int run() override {
    std::error_code absent;
    if (std::filesystem::equivalent(model_, output_, absent))
      fail("-o names the model itself, whose floats would be lost");
    const Draft draft(output_);
    const onnx::Model model = onnx::Model::open(model_);
    // This refuses a model before any frame is read.
    const quantise::Network network(model.file(), format());
    int failures = 0;
    const quantise::Request request = prepare(model, draft, failures);
    const quantise::Outcome outcome = quantise::quantise(request);
    if (outcome.bytes.empty()) {
      note(outcome.candidates == 0 ? "8 bits do not pay for this model: none of its layers is wide enough to "
                                     "gain. Nothing was written."
                                   : text("8 bits do not pay for this model: no choice of layers reaches an "
                                          "agreement of {:g}. Nothing was "
                                          "written; --min-agreement sets a lower one.",
                                          least_agreement_));
      return kSomeFailed;
    }
    write_file(draft.path, {outcome.bytes});
    const double unseen = compare(draft.path, request.frames.size(), frames_.size()).share();
    std::filesystem::rename(draft.path, output_);
    report(outcome, unseen, request.frames.size(), request.frames[0], model.header());
    return failures > 0 ? kSomeFailed : kDone;
  }

 private:
  quantise::Format format() const { return format_ == "fp8" ? quantise::Format::f8 : quantise::Format::int8; }

  quantise::Request prepare(const onnx::Model& model, const Draft& draft, int& failures) {
    const vision::Setup setup = vision::set_up(model, model_, options_.task);
    quantise::Request request{model_,
                              options_.engine,
                              {},
                              vision::self_description(model.header(), model_, options_.task),
                              least_agreement_};
    // A box that falls just under the usual threshold in one model is not lost.
    if (setup.postprocessor->gives_boxes()) options_.task.min_score = Agreement::kCountedScore / 3;
    Pipeline original = open_exact(model_);
    for (const std::string& line : original.notes()) note(line);
    frames_ = gather_frames(original, sources_, most_frames_, failures);
    if (frames_.size() < 2)
      fail("quantising needs at least 2 frames, and the sources gave {}", frames_.size());
    warn_of_narrow_choice(frames_);
    task_ = original.task();
    expected_ = results_of(original, 0, frames_.size());
    for (size_t i = 0; i < frames_.size() / 2; ++i) {
      const Image image = image_of(frames_[i]);
      const Picture picture{.width = image.width,
                            .height = image.height,
                            .planes = {image.pixels},
                            .pitches = {3 * image.width},
                            .display_width = image.width,
                            .display_height = image.height};
      request.frames.push_back(vision::inputs_for(setup, picture));
    }
    request.progress = show_progress;
    request.format = format();
    // Both halves must agree, since either alone is a noisy measure.
    request.agreement = [&, half = request.frames.size()](const std::string& bytes) {
      write_file(draft.path, {bytes});
      const double unseen = compare(draft.path, half, frames_.size()).share();
      return unseen < least_agreement_ ? unseen : std::min(unseen, compare(draft.path, 0, half).share());
    };
    return request;
  }

  std::vector<Result> results_of(Pipeline& pipeline, size_t first, size_t end) const {
    std::vector<Source> images;
    for (size_t i = first; i < end; ++i) images.emplace_back(image_of(frames_[i]));
    Run run = pipeline.run(images);
    std::vector<Result> results;
    while (std::optional<Result> result = run.next()) results.push_back(std::move(*result));
    for (const Notice& notice : run.take_notices()) {
      if (notice.failed) fail("the model failed on one of the frames: {}", notice.message);
    }
    return results;
  }

  // In f32 every rounding of the file is carried out, which is the most that any device does.
  Pipeline open_exact(const std::string& path) const {
    PipelineOptions exact = options_;
    exact.engine.precision = Precision::f32;
    return Pipeline(path, exact);
  }

  Agreement compare(const std::string& path, size_t first, size_t end) const {
    Pipeline pipeline = open_exact(path);
    Agreement agreement;
    for (const Result& result : results_of(pipeline, first, end)) agreement.add(expected_[first++], result);
    return agreement;
  }

  // The best of three turns each, so that a busy machine misleads less.
  std::array<profile::Benchmark, 2> time_both(const quantise::Frame& frame,
                                              const onnx::Header& header) const {
    profile::ShapeRequest shapes;
    for (size_t i = 0; i < frame.size(); ++i)
      shapes.shapes.push_back({header.inputs[i].name, frame[i].shape});
    std::array<profile::Benchmark, 2> best;
    for (int turn = 0; turn < 6; ++turn) {
      profile::Benchmark timed =
          profile::bench(turn % 2 == 0 ? model_ : output_, options_.engine, shapes, {.seconds = 0.3});
      if (turn < 2 || timed.timing.median < best[turn % 2].timing.median) best[turn % 2] = std::move(timed);
    }
    return best;
  }

  void report(const quantise::Outcome& outcome, double agreement, size_t calibrated,
              const quantise::Frame& frame, const onnx::Header& header) const {
    const auto [before, after] = time_both(frame, header);
    const double speed_up = before.timing.median / after.timing.median;
    const size_t checked = frames_.size() - calibrated, layers = outcome.candidates - outcome.in_float.size();
    Agreement itself;
    for (const Result& result : expected_) itself.add(result, result);
    if (itself.compared() == 0)
      note("warning: the model finds nothing in these frames, so the agreement says nothing");
    if (json_) {
      const nlohmann::ordered_json report{{"output", output_},
                                          {"agreement", agreement},
                                          {"calibration_frames", calibrated},
                                          {"checked_frames", checked},
                                          {"layers_in_8_bits", layers},
                                          {"layers_in_float", outcome.in_float},
                                          {"original_ms", before.timing.median},
                                          {"quantized_ms", after.timing.median},
                                          {"speedup", speed_up},
                                          {"pays", speed_up >= kLeastSpeedUp}};
      return print(report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
    }
    std::string lines = text("wrote {}\nagreement: {:.1f}% ({}) on {} frames that it was not calibrated on\n",
                             output_, 100 * agreement, Agreement::meaning(task_), checked);
    lines +=
        text("layers: {} in 8 bits, and {} left in float for accuracy\n", layers, outcome.in_float.size());
    for (const std::string& name : outcome.in_float) lines += text("  {}\n", name);
    lines += text("speed-up: {:.2f}x on {} ({:.3g} ms, from {:.3g} ms)\n", speed_up, after.setting.device,
                  after.timing.median, before.timing.median);
    if (speed_up < kLeastSpeedUp)
      lines += "8 bits do not pay for this model on this device: keep the original\n";
    print(lines);
  }

  std::string model_, output_, format_;
  std::vector<std::string> sources_;
  PipelineOptions options_;
  double least_agreement_ = 0.96;
  int most_frames_ = 200;
  bool json_ = false;
  std::vector<Tensor> frames_;  // The first half calibrate.
  std::vector<Result> expected_;
  TaskKind task_ = TaskKind::raw;
};

const Registration kQuantize("quantize", "Turn a model into 8 bits, and measure what that costs and gains",
                             65, make_command<Quantize>);

}  // namespace
}  // namespace darter::cli
