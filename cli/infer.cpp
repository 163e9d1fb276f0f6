#include <filesystem>

#include "arguments.h"
#include "base/format.h"
#include "base/npy.h"
#include "darter/session.h"

namespace darter::cli {
namespace {

class Infer : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add_positional("MODEL", "An ONNX file", model_);
    inputs_.declare(flags, "A tensor for one of the model's inputs; may be repeated");
    flags.add("--output-dir", "DIR", "Where to write the outputs, as 0.npy, 1.npy, ...", folder_).required =
        true;
    flags.add_engine_options(options_);
  }

  int run() override {
    Session session(model_, options_);
    std::vector<std::string> names;
    for (const TensorInfo& input : session.info().inputs) names.push_back(input.name);
    const std::map<std::string, Array> arrays = inputs_.read(names);
    std::map<std::string, Tensor> inputs;
    for (const auto& [name, array] : arrays)
      inputs[name] = Tensor(array.dtype(), array.shape(), array.data());
    const std::vector<Tensor> outputs = session.run(inputs);

    std::error_code error;
    std::filesystem::create_directories(folder_, error);
    if (error) fail("cannot create the folder {}: {}", folder_, error.message());
    for (size_t i = 0; i < outputs.size(); ++i) {
      write_npy(text("{}/{}.npy", folder_, i),
                Array::borrow(outputs[i].dtype(), outputs[i].shape(), outputs[i].data(), nullptr));
    }
    return kDone;
  }

 private:
  std::string model_, folder_;
  InputArguments inputs_;
  Options options_;
};

const Registration kInfer("infer", "Run a model on tensors in .npy files", 20, make_command<Infer>);

}  // namespace
}  // namespace darter::cli
