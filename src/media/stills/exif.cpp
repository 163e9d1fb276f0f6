#include "media/stills/exif.h"

namespace darter::media {
namespace {

// Bytes past the end count as zero.
size_t read_number(std::string_view bytes, size_t at, size_t width, bool big_endian) {
  if (at + width > bytes.size()) return 0;
  size_t value = 0;
  for (size_t i = 0; i < width; ++i) {
    value = value << 8 | static_cast<uint8_t>(bytes[at + (big_endian ? i : width - 1 - i)]);
  }
  return value;
}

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

std::string_view png_exif(std::string_view file) {
  // After the signature, each chunk is a length, a type, the data and a checksum.
  for (size_t at = 8; at + 8 <= file.size();) {
    const size_t length = read_number(file, at, 4, true);
    if (file.substr(at + 4, 4) == "eXIf") return file.substr(at + 8, length);
    at += 12 + length;
  }
  return {};
}

std::string_view webp_exif(std::string_view file) {
  // After the RIFF header, each chunk is a type, a length and the data, padded to an even length.
  for (size_t at = 12; at + 8 <= file.size();) {
    const size_t length = read_number(file, at + 4, 4, false);
    if (file.substr(at, 4) == "EXIF") return file.substr(at + 8, length);
    at += 8 + length + length % 2;
  }
  return {};
}

void orient(Picture& picture, std::string_view exif) {
  const size_t code = orientation_of(exif);
  picture.flip_x = code == 2 || code == 3 || code == 7 || code == 8;
  picture.flip_y = code == 3 || code == 4 || code == 6 || code == 7;
  picture.transpose = code >= 5 && code <= 8;
}

}  // namespace darter::media
