#include "stream/entry.h"

#include <algorithm>

#include "base/format.h"

namespace darter::stream {
namespace {

void expand_folder(const media::Location& folder, std::vector<Entry>& entries, std::vector<Notice>& notices) {
  try {
    const media::Listing listing = media::list_folder(folder.address);
    if (listing.media.empty()) fail("the folder holds no images or videos");
    for (const std::string& path : listing.media) entries.push_back({{.address = path, .name = path}});
    if (listing.strays > 0) {
      notices.push_back({folder.name, text("files skipped for being no image or video: {}", listing.strays)});
    }
  } catch (const Error& error) {
    notices.push_back({folder.name, error.what(), true});
  }
}

}  // namespace

std::vector<Entry> expand(const std::vector<Source>& sources, std::vector<Notice>& notices) {
  std::vector<Entry> entries;
  for (const Source& source : sources) {
    if (const auto* image = std::get_if<Image>(&source)) {
      entries.push_back({{.name = image->name}, *image});
      continue;
    }
    const media::Location location = media::locate(std::get<std::string>(source));
    if (location.kind == media::Location::Kind::folder) {
      expand_folder(location, entries, notices);
    } else {
      entries.push_back({location});
    }
  }
  const auto is_standard_input = [](const Entry& entry) { return entry.location.address == "-"; };
  if (std::count_if(entries.begin(), entries.end(), is_standard_input) > 1) {
    fail("standard input (-) can be read only once");
  }
  return entries;
}

}  // namespace darter::stream
