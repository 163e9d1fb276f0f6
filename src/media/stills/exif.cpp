#include "media/stills/exif.h"

#include "media/stills/format.h"

namespace darter::media {
namespace {

size_t orientation_of(std::string_view exif) {
  constexpr std::string_view kPrefix("Exif\0\0", 6);
  constexpr size_t kOrientationTag = 0x112, kEntryBytes = 12;
  if (exif.starts_with(kPrefix)) exif.remove_prefix(kPrefix.size());
  const bool big_endian = exif.starts_with("MM");
  const size_t directory = read_number(exif, 4, 4, big_endian);
  const size_t entries = read_number(exif, directory, 2, big_endian);
  for (size_t i = 0; i < entries; ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (read_number(exif, entry, 2, big_endian) != kOrientationTag) continue;
    constexpr size_t kLong = 4;  // The standard asks for a short, which not every writer heeds.
    return read_number(exif, entry + 8, read_number(exif, entry + 2, 2, big_endian) == kLong ? 4 : 2,
                       big_endian);
  }
  return 1;
}

}  // namespace

void orient(Picture& picture, std::string_view exif) { orient(picture, orientation_of(exif)); }

void orient(Picture& picture, size_t code) {
  picture.flip_x = code == 2 || code == 3 || code == 7 || code == 8;
  picture.flip_y = code == 3 || code == 4 || code == 6 || code == 7;
  picture.transpose = code >= 5 && code <= 8;
}

void turn_and_mirror(Picture& picture, int turns, int mirror) {
  picture.transpose = turns % 2 == 1;
  picture.flip_x = turns == 1 || turns == 2;
  picture.flip_y = turns >= 2;
  if (mirror < 0) return;
  bool& flip = (mirror == 1) != picture.transpose ? picture.flip_x : picture.flip_y;
  flip = !flip;
}

}  // namespace darter::media
