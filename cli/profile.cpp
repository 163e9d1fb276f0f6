#include <cmath>

#include "arguments.h"
#include "base/file.h"
#include "profile/report/report.h"
#include "sample.h"

namespace darter::cli {
namespace {

class Profile : public Command {
 public:
  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.add_positional("SOURCE", "Also time the whole pipeline on this source", source_).required = false;
    limit_.declare(flags);
    targets_.declare(flags);
    flags.add("--html", "FILE", "Also write the report as one interactive page", html_);
    flags.add_switch("--kernel-advice", "Also suggest changes to Darter's own kernels and fusions",
                     kernel_advice_);
    flags.add(options::table_of(task_));
  }

  int run() override {
    const onnx::Model model = onnx::Model::open(model_.path);
    std::optional<profile::PipelineTimes> pipeline;
    if (!source_.empty()) pipeline = time_pipeline(model);

    runtime::Engine engine(model, model_.options);
    profile::Profile result = profile::profile(engine, model_.stand_ins(engine), limit_.limit());
    result.pipeline = std::move(pipeline);
    result.suggestions = suggest(result, kernel_advice_);

    const std::vector<profile::TargetBounds> bounds = targets_.bounds_for(result.inspection);
    print(model_.json ? to_json(result, bounds) : to_text(result, bounds));
    if (!html_.empty())
      write_file(html_, {to_html(result, bounds, model_.path.substr(model_.path.rfind('/') + 1))});
    return kDone;
  }

 private:
  // Unless they were given, this also sets the shapes to those that the pipeline ran.
  profile::PipelineTimes time_pipeline(const onnx::Model& model) {
    profile::ShapeRequest& request = model_.shapes;
    const profile::Limit limit = limit_.limit();
    const PipelineSample sample =
        sample_pipeline(model_.path, {.engine = model_.options, .task = task_, .batch = request.batch},
                        source_, std::isfinite(limit.seconds) ? limit.seconds : profile::Limit{}.seconds);
    if (!request.shapes.empty()) return sample.times;

    const std::vector<onnx::Binding> inputs = inputs_like(sample, model, model_.path, task_);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const onnx::Signature& declared = model.header().inputs[i];
      Shape& shape =
          request.shapes.emplace_back(profile::ShapeRequest::Named{declared.name, inputs[i].shape}).shape;
      if (!declared.shape.empty() && declared.shape[0] < 0)
        shape[0] = request.batch > 0 ? request.batch : sample.batch;
    }
    return sample.times;
  }

  ModelArguments model_;
  LimitArguments limit_;
  TargetArguments targets_;
  TaskOptions task_;
  bool kernel_advice_ = false;
  std::string source_, html_;
};

const Registration kProfile("profile", "Show where the time goes, against the device's roofline", 50,
                            make_command<Profile>);

}  // namespace
}  // namespace darter::cli
