#include "stream/entry.h"

#include <algorithm>

#include "base/format.h"

namespace darter::stream {
namespace {

EntryPointer make_entry(media::Location location, std::optional<Image> image = std::nullopt) {
  auto entry = std::make_shared<Entry>();
  entry->location = std::move(location);
  entry->image = std::move(image);
  return entry;
}

void expand_folder(const media::Location& folder, std::vector<EntryPointer>& entries,
                   std::vector<Notice>& notices) {
  const media::Listing listing = media::list_folder(folder.address);
  for (const std::string& path : listing.media)
    entries.push_back(make_entry({.address = path, .name = path}));
  for (const auto& [path, cause] : listing.unreadable) notices.push_back({path, cause, true});
  if (listing.media.empty() && listing.unreadable.empty()) {
    notices.push_back({folder.name, "the folder holds no images or videos", true});
  } else if (listing.strays > 0) {
    notices.push_back({folder.name, text("files skipped for being no image or video: {}", listing.strays)});
  }
}

}  // namespace

std::vector<EntryPointer> expand(const std::vector<Source>& sources, std::vector<Notice>& notices) {
  std::vector<EntryPointer> entries;
  media::NameGiver names;
  for (const Source& source : sources) {
    if (const auto* image = std::get_if<Image>(&source)) {
      entries.push_back(make_entry({.kind = media::Location::Kind::memory, .name = image->name}, *image));
      continue;
    }
    media::Location location = media::locate(std::get<std::string>(source));
    location.name = names.name_for(location);
    if (location.kind == media::Location::Kind::folder) {
      expand_folder(location, entries, notices);
    } else {
      entries.push_back(make_entry(location));
    }
  }
  const auto is_standard_input = [](const EntryPointer& entry) { return entry->location.address == "-"; };
  if (std::count_if(entries.begin(), entries.end(), is_standard_input) > 1) {
    fail("standard input (-) can be read only once");
  }
  return entries;
}

}  // namespace darter::stream
