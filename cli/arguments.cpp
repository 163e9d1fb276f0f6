#include "arguments.h"

#include <limits>

#include "base/format.h"
#include "base/npy.h"

namespace darter::cli {
namespace {

profile::ShapeRequest::Named parse_shape(const std::string& argument) {
  const size_t equals = argument.rfind('=');
  const bool named = equals != std::string::npos;
  profile::ShapeRequest::Named result{named ? argument.substr(0, equals) : ""};
  try {
    for (const std::string& extent : split(argument.substr(named ? equals + 1 : 0), 'x')) {
      result.shape.push_back(parse_integer(extent, 1, std::numeric_limits<int>::max()));
    }
  } catch (const Error& error) {
    fail("in '{}', {}: write a shape like NAME=1x3x640x640", argument, error.what());
  }
  return result;
}

// Names and paths may both hold '=', so the model's own names say where one ends.
std::pair<std::string, std::string> name_and_path(const std::string& argument,
                                                  const std::vector<std::string>& names) {
  size_t equals = argument.find('=');
  for (const std::string& name : names) {
    if (argument.starts_with(name + "=")) equals = std::max(equals, name.size());
  }
  if (equals != std::string::npos) return {argument.substr(0, equals), argument.substr(equals + 1)};
  if (names.size() != 1) fail("--input: '{}' does not name its input: write NAME=FILE.npy", argument);
  return {names[0], argument};
}

}  // namespace

void ModelArguments::declare(Flags& flags) {
  flags.add_positional("MODEL", "An ONNX file", path);
  flags.add("--batch", "N", "Batch size, for a model with a dynamic batch dimension (default: 1)",
            shapes.batch, 1, 1 << 20);
  flags
      .add("--shape", "NAME=1x3x640x640", "An input's shape; may be repeated",
           [this](const std::string& value) { shapes.shapes.push_back(parse_shape(value)); })
      .repeated = true;
  flags.add_switch("--json", "Print JSON", json);
  flags.add_engine_options(options);
}

std::vector<onnx::Binding> ModelArguments::stand_ins(const onnx::Header& header) const {
  profile::StandIns chosen = profile::choose_inputs(header, shapes);
  for (const std::string& line : chosen.notes) note(line);
  return std::move(chosen.bindings);
}

std::vector<onnx::Binding> ModelArguments::stand_ins(runtime::Engine& engine) const {
  const onnx::Model whole = engine.model();
  std::vector<onnx::Binding> all = stand_ins(whole.header());
  if (!engine.keep_first_part(all)) return all;
  note(
      "warning: the model's sizes depend on data, so this report covers only what comes before the first "
      "such "
      "node; `darter bench` times all of it");
  std::vector<onnx::Binding> kept;
  for (const onnx::Signature& input : engine.model().header().inputs)
    kept.push_back(all[runtime::input_index(whole.header(), input.name)]);
  return kept;
}

void LimitArguments::declare(Flags& flags) {
  flags.add("--seconds", "S", "How long to measure (default: 2)", seconds_, 0.001, 86400);
  flags.add("--repeats", "N", "How many runs to measure", repeats_, 1, profile::Limit{}.repeats);
}

profile::Limit LimitArguments::limit() const {
  profile::Limit limit;
  if (repeats_ > 0) limit = {std::numeric_limits<double>::infinity(), repeats_};
  if (seconds_ > 0) limit.seconds = seconds_;
  return limit;
}

void TargetArguments::declare(Flags& flags) {
  Flag& flag =
      flags.add("--target", "FILE", "Estimate the best speed of the hardware that these files describe",
                [this](const std::string& path) { targets_.push_back(profile::read_target(path)); });
  flag.repeated = flag.greedy = true;
}

std::vector<profile::TargetBounds> TargetArguments::bounds_for(const profile::Inspection& model) const {
  std::vector<profile::TargetBounds> bounds;
  bounds.reserve(targets_.size());
  for (const profile::Target& target : targets_) bounds.push_back(profile::bounds_on(target, model));
  return bounds;
}

void InputArguments::declare(Flags& flags, std::string help) {
  flags.add("--input", "NAME=FILE.npy", std::move(help), given_).greedy = true;
}

std::map<std::string, Array> InputArguments::read(const std::vector<std::string>& names) const {
  std::map<std::string, Array> arrays;
  for (const std::string& argument : given_) {
    const auto [name, path] = name_and_path(argument, names);
    if (arrays.contains(name)) fail("--input: '{}' is given twice", name);
    arrays[name] = read_npy(path);
  }
  return arrays;
}

}  // namespace darter::cli
