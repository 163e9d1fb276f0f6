#pragma once

#include <optional>
#include <string>
#include <vector>

#include "darter/pipeline.h"
#include "media/sources/location.h"

namespace darter::stream {

// One source of a run, with folders replaced by their files.
struct Entry {
  media::Location location;  // Of an image in memory, only the name.
  std::optional<Image> image;
};

// What is wrong with a folder goes to `notices`.
std::vector<Entry> expand(const std::vector<Source>& sources, std::vector<Notice>& notices);

}  // namespace darter::stream
