#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "darter/pipeline.h"
#include "media/sources/location.h"

namespace darter::stream {

// One source of a run, with folders replaced by their files.
struct Entry {
  media::Location location;  // Of an image in memory, only the name.
  std::optional<Image> image;

  size_t id = 0;  // Its place among all that its run has had.
  std::atomic<bool> stopped =
      false;  // Its reading is to end, because it has failed, was removed or the run is over.
};
using EntryPointer = std::shared_ptr<Entry>;

// What is wrong with a folder goes to `notices`.
std::vector<EntryPointer> expand(const std::vector<Source>& sources, std::vector<Notice>& notices);

}  // namespace darter::stream
