#include "vision/config/processor.h"

#include <algorithm>
#include <cctype>
#include <cmath>

namespace darter::vision {
namespace {

// What an image processor's class supplies where its config is silent. Older configs leave out a lot.
// The classes that are listed here are those whose steps Darter knows.
struct Defaults {
  // Of processors and of model types, in lower case and without punctuation, between spaces.
  std::string_view names;
  int resample = 2;
  Triple mean{0.5F, 0.5F, 0.5F}, deviation{0.5F, 0.5F, 0.5F};
  int size = 224;
  bool short_side = false;  // What a lone number means as the size. Otherwise it is a square.
  int longest_side = 0;
  bool crop = false, normalise = true, bgr = false;
  double crop_share = 0;
  int crop_size = 224;
  bool divides_twice = false;
  double enlargement = 1;  // Of the short side, before the crop.
  bool pad = false;
  bool exact = true;  // Otherwise its steps are only close to what Darter does.
};

constexpr Triple kClipMean{0.48145466F, 0.4578275F, 0.40821073F};
constexpr Triple kClipDeviation{0.26862954F, 0.26130258F, 0.27577711F};
constexpr Defaults kDefaults[] = {
    {.names = " convnext convnextv2 resnet regnet cvt ",
     .resample = 3,
     .size = 384,
     .short_side = true,
     .crop_share = 0.875},
    {.names = " clip chineseclip bit dinov2 ",
     .resample = 3,
     .mean = kClipMean,
     .deviation = kClipDeviation,
     .short_side = true,
     .crop = true},
    {.names = " detr conditionaldetr deformabledetr groundingdino tabletransformer ",
     .mean = kImageNetMean,
     .deviation = kImageNetDeviation,
     .size = 800,
     .short_side = true,
     .longest_side = 1333,
     .pad = true},
    {.names = " yolos ",
     .mean = kImageNetMean,
     .deviation = kImageNetDeviation,
     .size = 800,
     .short_side = true,
     .longest_side = 1333,
     .pad = true,
     .exact = false},
    {.names = " levit ",
     .resample = 3,
     .mean = kImageNetMean,
     .deviation = kImageNetDeviation,
     .short_side = true,
     .crop = true,
     .enlargement = 256.0 / 224},
    {.names = " vit swin swinv2 vitmae vitmsn "},
    {.names = " dinov3vit ", .mean = kImageNetMean, .deviation = kImageNetDeviation},
    {.names = " pvt pvtv2 ", .resample = 3, .mean = kImageNetMean, .deviation = kImageNetDeviation},
    {.names = " dpt depthanything ", .resample = 3, .size = 384},
    {.names = " blip ", .resample = 3, .mean = kClipMean, .deviation = kClipDeviation, .size = 384},
    {.names = " owlvit ", .resample = 3, .mean = kClipMean, .deviation = kClipDeviation, .size = 768},
    {.names = " rtdetr rtdetrv2 dfine ",
     .mean = kImageNetMean,
     .deviation = kImageNetDeviation,
     .size = 640,
     .normalise = false},
    {.names = " segformer ", .mean = kImageNetMean, .deviation = kImageNetDeviation, .size = 512},
    {.names = " mobilenetv1 mobilenetv2 ", .size = 256, .short_side = true, .crop = true},
    {.names = " mobilevit mobilevitv2 ",
     .resample = 3,
     .short_side = true,
     .crop = true,
     .normalise = false,
     .bgr = true,
     .crop_size = 256},
    {.names = " deit ", .resample = 3, .size = 256, .crop = true},
    {.names = " beit siglip ", .resample = 3},
    {.names = " efficientnet ", .resample = 3, .size = 346, .crop_size = 289, .divides_twice = true},
};

std::string plain_name(const std::string& name) {
  std::string plain;
  for (const unsigned char byte :
       name.substr(0, std::min(name.find("ImageProcessor"), name.find("FeatureExtractor")))) {
    if (std::isalnum(byte) != 0) plain += static_cast<char>(std::tolower(byte));
  }
  return plain;
}

std::optional<Defaults> defaults_for(const std::string& type) {
  for (const Defaults& defaults : kDefaults) {
    if (defaults.names.find(" " + plain_name(type) + " ") != std::string_view::npos) return defaults;
  }
  return {};
}

void read_sizes(const Object& processor, const Defaults& defaults, Preprocessing& found) {
  Recipe& recipe = found.recipe;
  const Json none = Json::object();
  const bool keyed = processor.has("size") && processor["size"].is_object();
  const bool lone = !processor.has("size") || processor["size"].is_number();
  const Object size(keyed ? processor["size"] : none);
  const bool crop = processor.get("do_center_crop", defaults.crop);

  if (!processor.get("do_resize", true)) {
    recipe.scaling = Recipe::Scaling::none;
  } else if (size.has("max_height")) {
    recipe.scaling = Recipe::Scaling::fit;
    recipe.frame = {size.side("max_width"), size.side("max_height")};
    recipe.anchor = Recipe::Anchor::top_left;
  } else if (size.has("shortest_edge") || (lone && defaults.short_side)) {
    const int side = keyed ? size.side("shortest_edge") : processor.side("size", defaults.size);
    if (processor.has("crop_pct") || defaults.crop_share > 0) {
      const bool stretch = side >= 384 && !crop;
      found.crop_share = stretch ? 1 : processor.number("crop_pct", defaults.crop_share, 0.01, 2);
      found.set_size({side, side});
      recipe.scaling = stretch ? Recipe::Scaling::exact : Recipe::Scaling::cover;
    } else if (crop) {
      recipe.scaling = Recipe::Scaling::cover;
      recipe.frame.width = recipe.frame.height = static_cast<int>(side * defaults.enlargement);
    } else {
      const int usual = defaults.longest_side > 0 && !keyed ? defaults.longest_side : kMaxInputSide;
      recipe.scaling = Recipe::Scaling::bounded;
      recipe.frame = {size.side("longest_edge", processor.side("max_size", usual)), side};
    }
  } else {
    recipe.frame = processor.size("size", defaults.size);
    recipe.multiple =
        static_cast<int>(std::clamp<double>(processor.get("ensure_multiple_of", 1.0), 1, kMaxInputSide));
    if (processor.get("keep_aspect_ratio", false)) {
      recipe.scaling = Recipe::Scaling::least;
    } else {
      for (int* side : {&recipe.frame.width, &recipe.frame.height})
        *side =
            std::max(static_cast<int>(std::nearbyint(1.0 * *side / recipe.multiple)), 1) * recipe.multiple;
      recipe.size = recipe.frame;
    }
  }

  if (processor.has("pad_size") && processor.get("do_pad", defaults.pad)) {
    recipe.size = processor.size("pad_size", 0);
    recipe.anchor = Recipe::Anchor::top_left;
  }

  if (crop) {
    recipe.size = processor.size("crop_size", defaults.crop_size);
    if (recipe.frame.width > 0)
      found.crop_share = static_cast<double>(recipe.size.width) / recipe.frame.width;
  }
}

}  // namespace

Preprocessing transformers_preprocessing(const Object& processor, const std::string& model_type) {
  const std::string type =
      processor.get("image_processor_type", processor.get("feature_extractor_type", model_type));
  const std::optional<Defaults> known = defaults_for(type);
  const Defaults defaults = known.value_or(Defaults{});
  Preprocessing found;
  if (!type.empty() && !(known && known->exact)) {
    found.doubt = text(
        "Darter does not know the steps of the image processor {}, and follows only the sizes, mean and "
        "standard deviation in its config",
        type);
  } else if (processor.get("do_pad", false) && processor.has("size_divisor")) {
    found.doubt = "Darter does not know how to pad to the image processor's size_divisor";
  }
  Recipe& recipe = found.recipe;
  read_sizes(processor, defaults, found);
  constexpr Filter kPillowFilters[] = {Filter::nearest, Filter::lanczos, Filter::bilinear,
                                       Filter::bicubic, Filter::box,     Filter::hamming};
  recipe.filter = kPillowFilters[static_cast<int>(processor.number("resample", defaults.resample, 0, 5))];
  recipe.bgr = processor.get("do_flip_channel_order", defaults.bgr);

  if (processor.get("do_normalize", defaults.normalise)) {
    recipe.mean = processor.triple("image_mean", defaults.mean);
    recipe.deviation = processor.triple("image_std", defaults.deviation);
  }
  const bool rescale = processor.get("do_rescale", true);
  const auto range =
      static_cast<float>(255 * (rescale ? processor.number("rescale_factor", 1 / 255.0, 1e-9, 1e9) : 1));
  // EfficientNet's processor may shift the rescaled values, and divide by the deviation a second time.
  const float shift = rescale && processor.get("rescale_offset", false) ? 1 : 0;
  const Triple again = processor.get("include_top", defaults.divides_twice)
                           ? processor.triple("image_std", defaults.deviation)
                           : Triple{1, 1, 1};
  for (int i = 0; i < 3; ++i) {
    recipe.mean[i] = (recipe.mean[i] + shift) / range;
    recipe.deviation[i] *= again[i] / range;
  }
  // A crop pads with black, but padding to a size comes after normalising.
  if (recipe.anchor == Recipe::Anchor::top_left) recipe.fill = recipe.mean;
  return found;
}

}  // namespace darter::vision
