// Labelled pictures, as people keep them: in class folders, in COCO's JSON, or in YOLO's text files.
#pragma once

#include <filesystem>
#include <map>

#include "evaluate/outline.h"

namespace darter::evaluate {

using Path = std::filesystem::path;

struct Object {
  int id = 0;                   // Of its class.
  std::array<double, 4> box{};  // Left, top, width and height.
  std::optional<double> area;   // If it is stated.
  bool crowd = false;
  std::vector<Polygon> polygons;
  Mask mask;
};

struct Example {
  std::string path;
  int id = -1;  // Of the class of a whole picture.
  std::vector<Object> objects;
  int width = 0, height = 0;  // Zero if the objects' coordinates run from 0 to 1.
};

struct DataSet {
  bool has_objects = false;
  bool is_numbered = false;            // The ids are those that a model trained on it gives.
  std::map<int, std::string> classes;  // A name is empty if the data gives none.
  std::vector<Example> examples;
  std::vector<std::string> warnings;
};

// `pictures` is the folder of a COCO file's pictures, or empty to look for it nearby. Fails, naming the file
// and the place, on a malformed label.
DataSet read_data_set(const std::string& path, const std::string& pictures);

DataSet read_coco(const Path& file, const Path& pictures);
// From its YAML file, or from a folder.
DataSet read_yolo(const Path& path);

// Every picture below the folder that is not hidden, in order.
std::vector<Path> pictures_below(const Path& folder);
// The split in which a model is measured, if the folder has one. Otherwise the folder itself.
Path validation_split(const Path& folder);
// As in "a, b, c and 4 more".
std::string listed(const std::vector<std::string>& names);

// For each of the model's classes that the data has, the id there. Adds a warning where it had to guess.
std::map<int, int> match_classes(const DataSet& data, const std::vector<std::string>& labels,
                                 std::vector<std::string>& warnings);

}  // namespace darter::evaluate
