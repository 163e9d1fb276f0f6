#include "evaluate/data_set.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/parse.h"
#include "media/sources/location.h"

namespace darter::evaluate {
namespace {

namespace fs = std::filesystem;

bool is_hidden(const Path& path) {
  return path.filename().string().starts_with('.') || path.filename() == "__MACOSX";
}

DataSet read_class_folders(const Path& root) {
  std::set<Path> folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(root)) {
    if (entry.is_directory() && !is_hidden(entry.path())) folders.insert(entry.path());
  }
  DataSet data;
  std::vector<std::string> empty;
  for (const Path& folder : folders) {
    const auto id = static_cast<int>(data.classes.size());
    data.classes[id] = folder.filename();
    const std::vector<Path> pictures = pictures_below(folder);
    for (const Path& picture : pictures) data.examples.push_back({picture, id});
    if (pictures.empty()) empty.push_back(folder.filename());
  }
  if (data.examples.empty()) {
    fail("{} is not labelled data: give a folder of class folders, a COCO JSON file, or a YOLO data set",
         root.string());
  }
  if (!empty.empty()) data.warnings.push_back(text("no picture is in the folders {}", listed(empty)));
  std::vector<std::string> loose;
  for (const fs::directory_entry& entry : fs::directory_iterator(root)) {
    if (!is_hidden(entry.path()) && media::names_a_picture(entry.path()))
      loose.push_back(entry.path().filename());
  }
  if (!loose.empty())
    data.warnings.push_back(text("left out, since they are in no class's folder: {}", listed(loose)));
  return data;
}

// Folders and labels spell one name as "Golden retriever", "golden_retriever" or "golden-retriever".
std::string plain(const std::string& name) {
  std::string result;
  for (const unsigned char byte : name) {
    if (byte != ' ' && byte != '_' && byte != '-') result += static_cast<char>(std::tolower(byte));
  }
  return result;
}

bool is_number(const std::string& name) {
  return !name.empty() && name.size() < 9 && name.find_first_not_of("0123456789") == std::string::npos;
}

std::map<int, int> match_names(const DataSet& data, const std::vector<std::string>& labels) {
  std::map<std::string, int> exact, loose;
  for (const auto& [id, name] : data.classes) {
    if (name.empty()) continue;
    exact.emplace(name, id);
    loose.emplace(plain(name), id);
  }
  std::map<int, int> matches;
  for (int own = 0; own < labels.size(); ++own) {
    // ImageNet's labels list synonyms.
    std::vector<std::string> names = split(labels[own], ',');
    names.insert(names.begin(), labels[own]);
    if (exact.contains(labels[own])) matches[own] = exact[labels[own]];
    for (const std::string& name : names) {
      if (loose.contains(plain(name))) matches.emplace(own, loose[plain(name)]);
    }
  }
  return matches;
}

std::vector<std::string> unmatched(const DataSet& data, const std::map<int, int>& matches) {
  std::map<int, std::string> rest = data.classes;
  for (const auto& entry : matches) rest.erase(entry.second);
  std::vector<std::string> names;
  for (const auto& [id, name] : rest) names.push_back(name.empty() ? std::to_string(id) : name);
  return names;
}

}  // namespace

std::vector<Path> pictures_below(const Path& folder) {
  std::vector<Path> pictures;
  for (fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink), end;
       entry != end; ++entry) {
    if (is_hidden(entry->path())) {
      entry.disable_recursion_pending();
    } else if (media::names_a_picture(entry->path()) && !entry->is_directory()) {
      pictures.push_back(entry->path());
    }
  }
  std::sort(pictures.begin(), pictures.end());
  return pictures;
}

Path validation_split(const Path& folder) {
  for (const char* name : {"val", "valid", "validation", "val2017"}) {
    if (fs::is_directory(folder / name)) return folder / name;
  }
  return fs::is_directory(folder / "train") && fs::is_directory(folder / "test") ? folder / "test" : folder;
}

std::string listed(const std::vector<std::string>& names) {
  constexpr size_t kMostNamed = 10;
  std::string result;
  for (size_t i = 0; i < std::min(names.size(), kMostNamed); ++i) result += (i > 0 ? ", " : "") + names[i];
  return names.size() > kMostNamed ? text("{} and {} more", result, names.size() - kMostNamed) : result;
}

DataSet read_data_set(const std::string& path, const std::string& pictures) try {
  const std::string extension = media::extension_of(path);
  if (!fs::exists(path)) fail("{} does not exist", path);
  if (!fs::is_directory(path)) {
    if (extension == "yaml" || extension == "yml") return read_yolo(path);
    if (extension != "json")
      fail("{} is neither a folder, nor COCO's JSON, nor a YOLO data set's YAML", path);
    return read_coco(path, pictures);
  }
  const Path root = path, split = validation_split(root);
  if (fs::exists(split / "_annotations.coco.json"))
    return read_coco(split / "_annotations.coco.json", pictures);
  const Path beside = fs::absolute(root / "..").lexically_normal();
  const bool is_yolo = fs::exists(root / "data.yaml") || fs::is_directory(split / "labels") ||
                       fs::is_directory(root / "labels") || fs::is_directory(beside / "labels") ||
                       fs::exists(root / "classes.txt");
  const bool has_pictures = fs::is_directory(root / "images") || fs::is_directory(split / "images") ||
                            std::none_of(fs::directory_iterator(root), {},
                                         [](const fs::directory_entry& entry) {
                                           return entry.is_directory() && !is_hidden(entry.path());
                                         }) ||
                            fs::exists(root / "data.yaml");
  return is_yolo && has_pictures ? read_yolo(root) : read_class_folders(split);
} catch (const fs::filesystem_error& error) {
  fail("cannot read {}: {}", error.path1().string(), error.code().message());
}

std::map<int, int> match_classes(const DataSet& data, const std::vector<std::string>& labels,
                                 std::vector<std::string>& warnings) {
  std::map<int, int> matches = match_names(data, labels);
  const std::vector<std::string> missing = unmatched(data, matches);
  if (missing.empty()) return matches;

  const auto all_names = [&](auto test) {
    return std::all_of(data.classes.begin(), data.classes.end(),
                       [&](const auto& entry) { return test(entry.second); });
  };
  std::map<int, int> by_place;
  if (!data.has_objects && all_names(is_number)) {
    for (const auto& [id, name] : data.classes) by_place[std::stoi(name)] = id;
    return by_place;
  }
  for (const auto& entry : data.classes)
    by_place.emplace(data.is_numbered ? entry.first : static_cast<int>(by_place.size()), entry.first);
  if (all_names([](const std::string& name) { return name.empty(); })) return by_place;

  // Two spellings of one list, as COCO's "motorcycle" and Darknet's "motorbike", agree wherever they match.
  const bool same_order = std::all_of(matches.begin(), matches.end(), [&](const auto& entry) {
    return by_place.contains(entry.first) && by_place[entry.first] == entry.second;
  });
  if (same_order && (labels.empty() || labels.size() == data.classes.size())) {
    warnings.push_back(
        text("no label of the model spells {}, so the classes are matched by their order; --labels FILE "
             "names the model's",
             listed(missing)));
    return by_place;
  }
  if (matches.empty() || !data.has_objects) {
    fail(
        "the model has no label for the data's classes {}; rename them, or give its labels with --labels "
        "FILE",
        listed(missing));
  }
  warnings.push_back(
      text("the model has no label for the classes {}, so their objects count as missed", listed(missing)));
  return matches;
}

}  // namespace darter::evaluate
