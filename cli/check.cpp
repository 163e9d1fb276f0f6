#include "arguments.h"
#include "base/format.h"
#include "profile/report/report.h"
#include "sample.h"

namespace darter::cli {
namespace {

class Check : public Command {
 public:
  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.add_positional("SOURCE", "An image or a video to check with, in place of random numbers", source_)
        .required = false;
    flags.add("--frame", "N", "Which frame of the source (default: 0)", frame_, 0, 1'000'000'000);
    inputs_.declare(flags, "A tensor to check with");
    flags.add("--tolerance", "E", "The relative error above which a layer drifts", tolerance_, 1e-9, 1e9);
    flags.add(options::table_of(task_));
  }

  int run() override {
    runtime::Engine engine(onnx::Model::open(model_.path), model_.options);
    engine.require_supported();
    const profile::Check result =
        profile::check(engine, bind(engine.model()), model_.options.keep_f32, tolerance_);
    print(model_.json ? to_json(result) : to_text(result));
    return result.problem ? kSomeFailed : kDone;
  }

 private:
  std::vector<onnx::Binding> bind(const onnx::Model& model) {
    const onnx::Header& header = model.header();
    std::vector<std::string> names;
    names.reserve(header.inputs.size());
    for (const onnx::Signature& input : header.inputs) names.push_back(input.name);
    const std::map<std::string, Array> given = inputs_.read(names);
    for (const auto& [name, array] : given) model_.shapes.shapes.push_back({name, array.shape()});

    std::vector<onnx::Binding> bindings =
        source_.empty() ? model_.stand_ins(header)
                        : inputs_from_source(model, model_.path, task_, source_, frame_);
    if (source_.empty()) profile::randomise(bindings);
    for (const auto& [name, array] : given) {
      const size_t index = runtime::input_index(header, name);
      runtime::require_type(header.inputs[index], array.dtype(), array.shape());
      bindings[index] = {array.shape(), array};
    }
    return bindings;
  }

  ModelArguments model_;
  InputArguments inputs_;
  TaskOptions task_;
  std::string source_;
  int frame_ = 0;
  double tolerance_ = 0;
};

const Registration kCheck("check", "Find the first layer that overflows or drifts from f32", 60,
                          make_command<Check>);

}  // namespace
}  // namespace darter::cli
