// Arguments that several commands share.
#pragma once

#include <map>

#include "base/array.h"
#include "command.h"
#include "profile/inputs.h"
#include "profile/target.h"
#include "runtime/engine.h"

namespace darter::cli {

// MODEL, --batch, --shape, --json and the engine's options.
struct ModelArguments {
  std::string path;
  Options options;
  profile::ShapeRequest shapes;
  bool json = false;

  void declare(Flags& flags);
  // Says on standard error what it assumed.
  std::vector<onnx::Binding> stand_ins(const onnx::Header& header) const;
  // The same, for a report on one plan. Of a model that runs in parts, the engine keeps the first.
  std::vector<onnx::Binding> stand_ins(runtime::Engine& engine) const;
};

// --seconds and --repeats.
class LimitArguments {
 public:
  void declare(Flags& flags);
  profile::Limit limit() const;

 private:
  double seconds_ = 0;
  int repeats_ = 0;
};

// --target.
class TargetArguments {
 public:
  void declare(Flags& flags);
  std::vector<profile::TargetBounds> bounds_for(const profile::Inspection& model) const;

 private:
  std::vector<profile::Target> targets_;
};

// --input.
class InputArguments {
 public:
  void declare(Flags& flags, std::string help);
  // By name, which need not be one of the model's `names`.
  std::map<std::string, Array> read(const std::vector<std::string>& names) const;

 private:
  std::vector<std::string> given_;
};

}  // namespace darter::cli
