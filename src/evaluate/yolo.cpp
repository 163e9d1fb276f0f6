// YOLO's data sets: a text file for each picture, with a row for each object.
#include <algorithm>
#include <sstream>

#include "base/file.h"
#include "base/format.h"
#include "base/parse.h"
#include "config/node.h"
#include "evaluate/data_set.h"

namespace darter::evaluate {
namespace {

namespace fs = std::filesystem;
using config::Node;

constexpr size_t kLargestFile = size_t{1} << 28;
constexpr int kMostClasses = 1 << 20;

// Without the space around them.
std::vector<std::string> lines_of(const Path& file) {
  std::string content = read_file(file, kLargestFile);
  if (content.find('\0') != std::string::npos) fail("{} is not UTF-8 text; save it as UTF-8", file.string());
  if (content.starts_with("\xef\xbb\xbf")) content.erase(0, 3);
  std::vector<std::string> lines = split(content, content.find('\n') != std::string::npos ? '\n' : '\r');
  for (std::string& line : lines) {
    line.erase(line.find_last_not_of(" \t\r") + 1);
    line.erase(0, line.find_first_not_of(" \t"));
  }
  return lines;
}

// A row holds a class, and then a centre and a size, with any keypoints after them, or a polygon.
Object object_of(const std::string& line, bool has_keypoints) {
  std::istringstream words(line);
  std::vector<double> values;
  for (std::string word; words >> word;) values.push_back(parse_number(word, -kMostClasses, kMostClasses));
  Object object{static_cast<int>(values.at(0))};
  if (object.id != values[0] || object.id < 0)
    fail("the class {} is not a whole number from 0 up", values[0]);
  if (has_keypoints && values.size() > 5) values.resize(5);
  if (values.size() < 5 || values.size() % 2 == 0)
    fail("it has {} numbers, but a box has 5, and a polygon 7, 9 or more", values.size());
  values.erase(values.begin());
  // Labelling tools let a box stick out a little.
  if (std::any_of(values.begin(), values.end(), [](double value) { return value < -0.5 || value > 1.5; }))
    fail("its coordinates must be shares of the picture's sides, from 0 to 1");
  if (values.size() == 4) {
    if (std::min(values[2], values[3]) < 0) fail("its width or height is negative");
    object.box = {values[0] - values[2] / 2, values[1] - values[3] / 2, values[2], values[3]};
    return object;
  }
  for (const int axis : {0, 1}) {
    double low = values[axis], high = low;
    for (size_t i = axis; i < values.size(); i += 2) {
      low = std::min(low, values[i]);
      high = std::max(high, values[i]);
    }
    object.box[axis] = low;
    object.box[axis + 2] = high - low;
  }
  object.polygons = {values};
  return object;
}

// The last "images" of its path becomes "labels". Labelling tools also keep the file beside the picture.
Path label_file_of(const Path& picture) {
  const Path beside = fs::absolute(picture).lexically_normal().replace_extension(".txt");
  std::string path = beside;
  const size_t place = path.rfind("/images/");
  if (place == std::string::npos || fs::exists(beside)) return beside;
  return path.replace(place, std::string_view("/images/").size(), "/labels/");
}

struct Layout {
  std::vector<Path> pictures;
  std::map<int, std::string> names;
  bool has_keypoints = false;
};

void add_pictures(const Path& file, const Node& root, const std::string& entry, Layout& layout) {
  const Path folder = file.parent_path();
  const Node* base = root.find("path");
  // Roboflow writes "../valid/images" for a folder beside the file, and a path may be that of another
  // machine.
  for (const Path& path : {folder / (base != nullptr ? base->scalar : "") / entry, folder / entry,
                           folder / (entry.starts_with("../") ? entry.substr(3) : entry)}) {
    if (fs::is_directory(path)) {
      for (Path& picture : pictures_below(path)) layout.pictures.push_back(std::move(picture));
      return;
    }
    if (!fs::exists(path)) continue;
    for (const std::string& line : lines_of(path)) {
      if (!line.empty()) layout.pictures.push_back(path.parent_path() / line);
    }
    return;
  }
  fail("val is {}, which does not exist", entry);
}

Layout layout_in(const Path& file) try {
  const Node root = config::parse_yaml(read_file(file, kLargestFile));
  Layout layout{.has_keypoints = root.find("kpt_shape") != nullptr};
  const Node* split = root.find("val");
  if (split == nullptr || split->kind == Node::Kind::null)
    fail("it has no val, which names the pictures to measure on");
  for (const Node& entry : split->is_scalar() ? std::vector{*split} : split->items)
    add_pictures(file, root, entry.scalar, layout);
  if (const Node* names = root.find("names")) {
    for (const Node& name : names->items) {
      const auto id = names->kind == Node::Kind::map ? parse_integer(name.key, 0, kMostClasses)
                                                     : std::ssize(layout.names);
      layout.names[static_cast<int>(id)] = name.scalar;
    }
  }
  return layout;
} catch (const Error& error) {
  fail("{}: {}", file.string(), error.what());
}

Layout layout_of(const Path& folder) {
  if (fs::exists(folder / "data.yaml")) return layout_in(folder / "data.yaml");
  const Path split = validation_split(folder);
  Layout layout{
      pictures_below(fs::is_directory(split / "images") ? validation_split(split / "images") : split)};
  for (const Path& file : {folder / "classes.txt", folder / "labels.txt", folder / "labels/classes.txt"}) {
    if (!fs::is_regular_file(file)) continue;
    const std::vector<std::string> names = lines_of(file);
    for (int id = 0; id < names.size(); ++id) {
      if (!names[id].empty()) layout.names[id] = names[id];
    }
    break;
  }
  return layout;
}

}  // namespace

DataSet read_yolo(const Path& path) {
  const Layout layout = fs::is_directory(path) ? layout_of(path) : layout_in(path);
  if (layout.pictures.empty()) fail("the data set {} has no pictures", path.string());
  DataSet data{.has_objects = true, .is_numbered = true, .classes = layout.names};
  std::vector<std::string> unlabelled;
  for (const Path& picture : layout.pictures) {
    Example& example = data.examples.emplace_back(Example{picture});
    const Path file = label_file_of(picture);
    if (!fs::exists(file)) {
      unlabelled.push_back(picture.filename());
      continue;
    }
    const std::vector<std::string> lines = lines_of(file);
    for (size_t index = 0; index < lines.size(); ++index) try {
        if (lines[index].empty() || lines[index].starts_with('#')) continue;
        const int id = example.objects.emplace_back(object_of(lines[index], layout.has_keypoints)).id;
        if (!layout.names.empty() && !layout.names.contains(id)) fail("the data set has no class {}", id);
        data.classes.try_emplace(id);
      } catch (const Error& error) {
        fail("{}, line {}: {}", file.string(), index + 1, error.what());
      }
  }
  if (unlabelled.size() == data.examples.size())
    fail("no picture has a label file; the first would be {}", label_file_of(layout.pictures[0]).string());
  if (!unlabelled.empty())
    data.warnings.push_back(
        text("these have no label file, so they count as showing nothing: {}", listed(unlabelled)));
  return data;
}

}  // namespace darter::evaluate
