// The JSON configs of timm and of Hugging Face's transformers.
#include <charconv>

#include "vision/config/processor.h"

namespace darter::vision {
namespace {

template <class Value>
Value choose(const char* key, const std::string& name, const std::map<std::string, Value>& choices) {
  const auto found = choices.find(name);
  if (found == choices.end()) fail("{} is \"{}\", which Darter does not know", key, name);
  return found->second;
}

Preprocessing timm_preprocessing(const Object& cfg) {
  Preprocessing found{.crop_share = cfg.number("crop_pct", 0.875, 0.01, 2)};
  Recipe& recipe = found.recipe;
  found.set_size(cfg.size("input_size", 224));
  recipe.scaling = choose<Recipe::Scaling>("crop_mode", cfg.get<std::string>("crop_mode", "center"),
                                           {{"center", Recipe::Scaling::cover},
                                            {"squash", Recipe::Scaling::exact},
                                            {"border", Recipe::Scaling::fit}});
  recipe.filter = choose<Filter>("interpolation", cfg.get<std::string>("interpolation", "bicubic"),
                                 {{"nearest", Filter::nearest},
                                  {"box", Filter::box},
                                  {"bilinear", Filter::bilinear},
                                  {"hamming", Filter::hamming},
                                  {"bicubic", Filter::bicubic},
                                  {"lanczos", Filter::lanczos}});
  recipe.round_size = recipe.scaling == Recipe::Scaling::fit || recipe.frame.width != recipe.frame.height;
  recipe.anchor = Recipe::Anchor::centre_even;
  recipe.mean = cfg.triple("mean", kImageNetMean);
  recipe.deviation = cfg.triple("std", kImageNetDeviation);
  // With a crop_pct above 1 the other modes pad too, but with black.
  for (int i = 0; i < 3 && recipe.scaling == Recipe::Scaling::fit; ++i)
    recipe.fill[i] = std::nearbyint(255 * recipe.mean[i]) / 255;
  return found;
}

// Either a list, or an object whose keys are the classes' numbers.
std::map<int, std::string> numbered_names(const Object& model, const char* key) {
  std::map<int, std::string> names;
  if (model.has(key) && model[key].is_array()) {
    for (std::string& name : model.get(key, std::vector<std::string>{}))
      names.emplace(names.size(), std::move(name));
    return names;
  }
  for (const auto& [number, name] : model.get(key, std::map<std::string, std::string>{})) {
    int id = -1;
    std::from_chars(number.data(), number.data() + number.size(), id);
    if (id < 0) fail("{} has the key \"{}\", which is no class's number", key, number);
    names[id] = name;
  }
  return names;
}

std::map<int, std::string> labels_in(const Object& model) {
  std::map<int, std::string> names = numbered_names(model, "id2label");
  if (!names.empty()) return names;
  names = numbered_names(model, "label_names");
  for (auto& [id, name] : names) {
    if (model.has("label_descriptions")) name = Object(model["label_descriptions"]).get(name.c_str(), name);
  }
  return names;
}

void read_model_config(const Object& model, const std::string& origin, Config& config) {
  if (auto names = labels_in(model); !names.empty()) {
    config.labels = {std::move(names), origin};
    config.classes = config.labels.count();
  }
  if (model.has("pretrained_cfg") || (model.has("architecture") && model.has("input_size"))) {
    config.preprocessing =
        timm_preprocessing(model.has("pretrained_cfg") ? Object(model["pretrained_cfg"]) : model);
    config.preprocessing->origin = origin;
    if (model.get("num_classes", -1) == 0) config.task = TaskKind::embed;
  }
  config.multi_label = model.get<std::string>("problem_type", "") == "multi_label_classification";
  for (const std::string& architecture : model.get("architectures", std::vector<std::string>{})) {
    if (architecture.ends_with("ForSemanticSegmentation")) config.task = TaskKind::segment;
  }
}

template <class Read>
void with_object(const Document& document, Read read) {
  try {
    const Json json = Json::parse(document.text);
    read(Object(json));
  } catch (const std::exception& error) {
    fail("{}: {}; mend it or remove it", document.origin, error.what());
  }
}

}  // namespace

void read_hub_configs(const std::optional<Document>& model, const std::optional<Document>& processor,
                      Config& config) {
  std::string model_type;
  if (model) {
    with_object(*model, [&](const Object& object) {
      read_model_config(object, model->origin, config);
      model_type = object.get("model_type", model_type);
    });
  }
  if (processor && !config.preprocessing) {
    with_object(*processor, [&](const Object& object) {
      config.preprocessing = transformers_preprocessing(object, model_type);
      config.preprocessing->origin = processor->origin;
    });
  }
}

}  // namespace darter::vision
