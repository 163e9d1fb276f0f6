// `darter export` needs PyTorch, so it hands over to the Python program that is installed beside this one.
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstring>

#include "base/format.h"
#include "command.h"

namespace darter::cli {
namespace {

std::string exporter_path() {
  std::string self(PATH_MAX, '\0');
  const ssize_t length = readlink("/proc/self/exe", self.data(), self.size());
  if (length < 0) fail("cannot find this program's folder: {}", std::strerror(errno));
  return self.substr(0, self.rfind('/', length)) + "/darter-export";
}

class Export : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add_positional(
        "NAME", "A timm or transformers model on Hugging Face, its folder, or a model of torchvision", name_);
    flags.add("-o,--output", "FILE", "Where to write; by default the name with .onnx", output_);
    flags.add("--size", "WxH", "The input's size, if not the model's own", size_);
    flags.add("--labels", "FILE",
              "One label a line, or a list with commas; they make CLIP or SigLIP a zero-shot classifier",
              labels_);
    flags.add("--prompt", "TEXT",
              "The text around each zero-shot label, by default \"This is a photo of {}.\"", prompt_);
    flags.add("--weights", "FILE", "For torchvision: a state dict, or a name such as IMAGENET1K_V1",
              weights_);
  }

  int run() override {
    std::vector<std::string> words{exporter_path()};
    if (!output_.empty()) words.push_back("--output=" + output_);
    if (!size_.empty()) words.push_back("--size=" + size_);
    if (!labels_.empty()) words.push_back("--labels=" + labels_);
    if (!prompt_.empty()) words.push_back("--prompt=" + prompt_);
    if (!weights_.empty()) words.push_back("--weights=" + weights_);
    words.insert(words.end(), {"--", name_});

    std::vector<char*> arguments;
    for (std::string& word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    execv(arguments[0], arguments.data());
    fail("cannot start {}: {}. Install Darter's Python package with its extra, [export]", words[0],
         std::strerror(errno));
  }

 private:
  std::string name_, output_, size_, labels_, prompt_, weights_;
};

const Registration kExport("export", "Make an ONNX file of a model from Hugging Face or torchvision", 80,
                           make_command<Export>);

}  // namespace
}  // namespace darter::cli
