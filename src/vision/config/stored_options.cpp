// The flags that a model needs, kept in its own metadata.
#include <algorithm>

#include "vision/config/object.h"

namespace darter::vision {
namespace {

constexpr const char* kKey = "darter.options";
constexpr int kVersion = 1;
constexpr std::array kResizeNames{"stretch", "crop", "letterbox"};  // In the order of ResizeMode.

template <class Enum, class Names>
void read_choice(const Object& stored, const char* key, const Names& names, std::optional<Enum>& choice) {
  if (choice || !stored.has(key)) return;
  const std::string name = stored.get(key, std::string());
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) fail("{} is '{}', which this release does not know", key, name);
  choice = static_cast<Enum>(found - names.begin());
}

}  // namespace

std::map<std::string, std::string> self_description(const onnx::Header& header, const std::string& model_path,
                                                    const TaskOptions& given) {
  std::map<std::string, std::string> entries = config_files(header, model_path, given.labels);
  const TaskOptions options = with_stored_options(header, given);
  Json stored{{"version", kVersion}};
  if (options.task) stored["task"] = kTaskNames[static_cast<int>(*options.task)];
  if (options.resize) stored["resize"] = kResizeNames[static_cast<int>(*options.resize)];
  if (options.size) stored["size"] = {{"width", (*options.size)[0]}, {"height", (*options.size)[1]}};
  if (options.mean) stored["mean"] = *options.mean;
  if (options.std) stored["std"] = *options.std;
  if (options.bgr) stored["bgr"] = *options.bgr;
  if (!options.layout.empty()) stored["layout"] = options.layout;
  if (stored.size() > 1) entries[kKey] = stored.dump();
  return entries;
}

TaskOptions with_stored_options(const onnx::Header& header, TaskOptions options) {
  const auto entry = header.metadata.find(kKey);
  if (entry == header.metadata.end()) return options;
  try {
    const Json json = Json::parse(entry->second, nullptr, false);
    if (!json.is_object()) fail("it is no JSON object");
    const Object stored(json);
    if (const int version = stored.get("version", kVersion); version > kVersion)
      fail("it has version {}, which needs a later release of Darter", version);
    read_choice(stored, "task", kTaskNames, options.task);
    read_choice(stored, "resize", kResizeNames, options.resize);
    if (!options.size && stored.has("size")) {
      const Size size = stored.size("size", 0);
      options.size = {size.width, size.height};
    }
    if (!options.mean && stored.has("mean")) options.mean = stored.triple("mean", {});
    if (!options.std && stored.has("std")) options.std = stored.triple("std", {});
    if (!options.bgr && stored.has("bgr")) options.bgr = stored.get("bgr", false);
    if (options.layout.empty()) options.layout = stored.get("layout", std::string());
  } catch (const Error& error) {
    fail("the model's metadata ({}): {}", kKey, error.what());
  }
  return options;
}

}  // namespace darter::vision
