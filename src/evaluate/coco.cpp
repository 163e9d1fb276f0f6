// COCO's JSON file of instances.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/file.h"
#include "base/format.h"
#include "evaluate/data_set.h"

namespace darter::evaluate {
namespace {

using Json = nlohmann::json;

constexpr double kFarthest = 1e6;  // In pixels. It bounds the work of tracing an outline.

// Some tools write ids as text.
std::string key_of(const Json& id) { return id.is_string() ? id.get<std::string>() : id.dump(); }

const Json& member(const Json& object, const char* name) {
  if (!object.is_object() || !object.contains(name)) fail("it has no \"{}\"", name);
  return object[name];
}

std::vector<double> coordinates(const Json& list) {
  auto values = list.get<std::vector<double>>();
  if (std::any_of(values.begin(), values.end(), [](double value) { return std::abs(value) > kFarthest; }))
    fail("a coordinate lies far outside any picture");
  return values;
}

Object object_of(const Json& annotation, const Example& example) {
  Object object;
  const std::vector<double> box = coordinates(member(annotation, "bbox"));
  if (box.size() != 4 || box[2] < 0 || box[3] < 0) fail("its bbox must be [left, top, width, height]");
  std::copy(box.begin(), box.end(), object.box.begin());
  const Json crowd = annotation.value("iscrowd", Json(0)), area = annotation.value("area", Json());
  object.crowd = crowd.is_boolean() ? crowd.get<bool>() : crowd == 1;
  if (area.is_number()) object.area = area.get<double>();

  const Json outline = annotation.value("segmentation", Json());
  if (outline.is_object()) {
    const Json& counts = member(outline, "counts");
    object.mask = counts.is_string() ? decompressed(counts) : counts.get<Mask>();
    if (std::accumulate(object.mask.begin(), object.mask.end(), int64_t{0}) !=
        int64_t{example.width} * example.height)
      fail("its mask does not have the size of its picture");
  } else if (outline.is_array()) {
    for (const Json& polygon : outline) {
      if (polygon.size() % 2 != 0) fail("a polygon must be a list of x and y in turn");
      if (!polygon.empty()) object.polygons.push_back(coordinates(polygon));
    }
  }
  return object;
}

// COCO itself keeps the pictures of annotations/instances_val2017.json in val2017/.
Path folder_of_pictures(const Path& file, const std::vector<Example>& examples) {
  const Path own = file.parent_path(), above = std::filesystem::absolute(file).parent_path().parent_path();
  const std::string stem = file.stem(), split = stem.substr(stem.rfind('_') + 1);
  for (const Path& folder : {own, own / "images", own / "data", own / split, own / "images" / split,
                             above / split, above / "images" / split, above / "images", above}) {
    const auto is_there = [&](const Example& example) {
      return std::filesystem::exists(folder / example.path);
    };
    if (std::any_of(examples.begin(), examples.end(), is_there)) return folder;
  }
  fail("{} names pictures such as {}, which are not near it; give their folder with --images", file.string(),
       examples[0].path);
}

}  // namespace

DataSet read_coco(const Path& file, const Path& pictures) {
  constexpr size_t kLargestFile = size_t{1} << 31;
  const std::string content = read_file(file, kLargestFile);
  DataSet data{.has_objects = true};
  std::string place;
  try {
    const Json root = Json::parse(content);
    const auto each = [&](const char* list, auto read) {
      place.clear();
      int index = 0;
      for (const Json& entry : member(root, list)) {
        place = text("{}[{}]: ", list, index++);
        read(entry);
      }
    };
    std::map<std::string, int> classes;
    std::map<std::string, size_t> examples;
    each("categories", [&](const Json& category) {
      const Json& written = member(category, "id");
      const int id = written.is_number() ? written.get<int>() : static_cast<int>(classes.size());
      if (!classes.emplace(key_of(written), id).second) fail("its id is not the only one");
      data.classes[id] = key_of(member(category, "name"));
    });
    each("images", [&](const Json& image) {
      if (!examples.emplace(key_of(member(image, "id")), examples.size()).second)
        fail("its id is not the only one");
      Example example{member(image, "file_name").get<std::string>(),
                      -1,
                      {},
                      member(image, "width"),
                      member(image, "height")};
      if (std::min(example.width, example.height) < 1) fail("its width and height must be positive");
      std::replace(example.path.begin(), example.path.end(), '\\', '/');
      data.examples.push_back(std::move(example));
    });
    each("annotations", [&](const Json& annotation) {
      const std::string image = key_of(member(annotation, "image_id")),
                        category = key_of(member(annotation, "category_id"));
      if (!examples.contains(image)) fail("no image has its image_id, {}", image);
      if (!classes.contains(category)) fail("no category has its category_id, {}", category);
      Example& example = data.examples[examples[image]];
      example.objects.emplace_back(object_of(annotation, example)).id = classes[category];
    });
  } catch (const std::exception& error) {
    fail("{}: {}{}", file.string(), place, error.what());
  }
  if (data.examples.empty()) fail("{} lists no images", file.string());
  const Path folder = pictures.empty() ? folder_of_pictures(file, data.examples) : pictures;
  for (Example& example : data.examples) example.path = folder / example.path;
  return data;
}

}  // namespace darter::evaluate
