#include "vision/config/config.h"

#include <cmath>
#include <filesystem>

#include "base/file.h"
#include "base/format.h"

namespace darter::vision {
namespace {

constexpr size_t kMaxConfigBytes = 64 << 20;
constexpr const char* kModelConfig = "config.json";
constexpr const char* kProcessorConfig = "preprocessor_config.json";
constexpr const char* kLabels = "labels.txt";

Document read_document(const std::string& path) { return {read_file(path, kMaxConfigBytes), path}; }

// Hugging Face's repositories keep their exports in a folder named onnx, below the configs.
std::optional<Document> read_beside(const std::string& model_path, const char* name) {
  if (model_path.empty()) return std::nullopt;
  const std::filesystem::path folder = std::filesystem::path(model_path).parent_path();
  std::error_code ignored;
  if (is_regular_file(folder / name, ignored)) return read_document(folder / name);
  const std::filesystem::path whole = absolute(folder / ".", ignored).lexically_normal().parent_path();
  if (whole.filename() == "onnx" && is_regular_file(whole.parent_path() / name, ignored)) {
    return read_document(whole.parent_path() / name);
  }
  return std::nullopt;
}

// A blank line among the labels keeps its id.
Labels parse_labels(const Document& document) {
  std::string_view rest = document.text;
  if (rest.find('\0') != std::string_view::npos) {
    fail("{} is not UTF-8 text; save it as UTF-8, with one label a line", document.origin);
  }
  if (rest.starts_with("\xef\xbb\xbf")) rest.remove_prefix(3);
  Labels labels{.origin = document.origin};
  for (int id = 0; !rest.empty(); ++id) {
    std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(line.size());
    if (rest.starts_with('\r')) rest.remove_prefix(1);
    if (rest.starts_with('\n')) rest.remove_prefix(1);
    line = line.substr(0, line.find_last_not_of(" \t") + 1);
    if (!line.empty()) labels.names.emplace(id, line);
  }
  if (labels.names.empty()) fail("{} holds no labels; it should have one a line", document.origin);
  return labels;
}

// `files` receives the text of each file that is read.
Config read_all(const onnx::Header& header, const std::string& model_path, const std::string& labels_path,
                std::map<std::string, std::string>& files) {
  Config config;
  read_ultralytics(header.metadata, config);

  // A model that describes itself is not mixed up with files that may belong to its neighbours.
  const bool self_described = !config.yolo_origin.empty() || header.metadata.contains(kModelConfig) ||
                              header.metadata.contains(kProcessorConfig);
  const auto find = [&](const char* name, bool beside) -> std::optional<Document> {
    const auto found = header.metadata.find(name);
    if (found != header.metadata.end())
      return Document{found->second, text("the model's metadata ({})", name)};
    std::optional<Document> file = beside ? read_beside(model_path, name) : std::nullopt;
    if (file) files[name] = file->text;
    return file;
  };
  read_hub_configs(find(kModelConfig, !self_described), find(kProcessorConfig, !self_described), config);

  const std::optional<Document> labels = labels_path.empty()
                                             ? find(kLabels, !self_described || config.labels.names.empty())
                                             : read_document(labels_path);
  if (labels) config.labels = parse_labels(*labels);
  if (labels && !labels_path.empty()) files[kLabels] = labels->text;
  // RapidOCR's exports carry their alphabet.
  const std::optional<Document> alphabet = find("character", false);
  config.has_alphabet = alphabet.has_value();
  if (alphabet && labels_path.empty() && !header.metadata.contains(kLabels))
    config.labels = parse_labels(*alphabet);
  return config;
}

}  // namespace

std::string Labels::of(int id) const {
  const auto found = names.find(id);
  return found == names.end() ? std::to_string(id) : found->second;
}

void Preprocessing::set_size(Size size) {
  if (size == recipe.size) return;
  // A recipe that kept each picture's own shape lost nothing of it, so neither does its stand-in.
  const bool unscaled = recipe.scaling == Recipe::Scaling::none && recipe.size == Size{};
  if (unscaled || recipe.scaling == Recipe::Scaling::bounded || recipe.scaling == Recipe::Scaling::least)
    recipe.scaling = Recipe::Scaling::exact;
  recipe.size = size;
  recipe.frame = {static_cast<int>(std::floor(size.width / crop_share)),
                  static_cast<int>(std::floor(size.height / crop_share))};
}

Config read_config(const onnx::Header& header, const std::string& model_path,
                   const std::string& labels_path) {
  std::map<std::string, std::string> unused;
  return read_all(header, model_path, labels_path, unused);
}

std::map<std::string, std::string> config_files(const onnx::Header& header, const std::string& model_path,
                                                const std::string& labels_path) {
  std::map<std::string, std::string> files;
  read_all(header, model_path, labels_path, files);
  return files;
}

}  // namespace darter::vision
