#include "arguments.h"
#include "profile/report/report.h"

namespace darter::cli {
namespace {

class Inspect : public Command {
 public:
  void declare(Flags& flags) override {
    model_.declare(flags);
    targets_.declare(flags);
  }

  int run() override {
    runtime::Engine engine(onnx::Model::open(model_.path), model_.options);
    const onnx::Header& header = engine.model().header();
    // What the file says of itself is worth having even when it cannot run.
    if (!header.unsupported.empty()) show({profile::setting_of(engine, 1), header}, {});
    engine.require_supported();

    const std::vector<onnx::Binding> inputs = model_.stand_ins(engine);
    const profile::Inspection inspection =
        profile::inspect(engine, engine.compile(inputs)->schedule(), profile::batch_of(inputs));
    show(inspection, targets_.bounds_for(inspection));
    return kDone;
  }

 private:
  void show(const profile::Inspection& inspection, profile::Targets targets) const {
    print(model_.json ? to_json(inspection, targets) : to_text(inspection, targets));
  }

  ModelArguments model_;
  TargetArguments targets_;
};

const Registration kInspect("inspect", "List a model's inputs, outputs, layers and their costs", 40,
                            make_command<Inspect>);

}  // namespace
}  // namespace darter::cli
