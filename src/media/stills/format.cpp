#include "media/stills/format.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <sstream>

namespace darter::media {
namespace {

using namespace std::string_view_literals;

constexpr size_t kShortestSignature = 12, kLongestSignature = 256;

bool has_brands(std::string_view head) { return head.size() >= 8 && head.substr(4, 4) == "ftyp"; }

// An ISO base media file opens with a list of the brands that it conforms to.
std::optional<StillFormat> format_by_brand(std::string_view head) {
  const std::string_view box = head.substr(0, signature_bytes(head));
  std::optional<StillFormat> found;
  for (size_t at = 8; at + 4 <= box.size(); at += 4) {
    const std::string_view brand = box.substr(at, 4);
    if (brand == "avif" || brand == "avis") return StillFormat::avif;
    if (brand == "heic" || brand == "heix" || brand == "mif1") found = StillFormat::heic;
  }
  return found;
}

std::optional<size_t> jpeg_length(std::string_view bytes) {
  constexpr uint8_t kFirstRestart = 0xd0, kStart = 0xd8, kEnd = 0xd9, kApplication2 = 0xe2;
  for (size_t at = 2; (at = bytes.find('\xff', at)) < bytes.size() - 1;) {
    const auto marker = static_cast<uint8_t>(bytes[++at]);
    if (marker == kEnd) return at + 1;
    // Padding, an escaped byte of the coded data, and markers that have no segment.
    if (marker == 0xff || marker <= 1 || (marker >= kFirstRestart && marker <= kStart)) continue;
    if (at + 7 > bytes.size()) break;
    // A multi-picture file: what follows is this photo's preview, depth map or gain map.
    if (marker == kApplication2 && bytes.substr(at + 3, 4) == "MPF\0"sv) break;
    at += 1 + read_number(bytes, at + 1, 2, true);
  }
  return std::nullopt;
}

// Of the binary kinds for grey and colour: the width, the height and the largest value, a space, the samples.
std::optional<size_t> pnm_length(std::string_view bytes) {
  std::istringstream header(std::string(bytes.substr(0, kLongestSignature)));
  std::string kind;
  uint32_t width = 0, height = 0, largest = 0;
  if (!(header >> kind >> width >> height >> largest) || header.eof() || (kind != "P5" && kind != "P6"))
    return std::nullopt;
  return 1 + static_cast<size_t>(header.tellg()) +
         size_t{width} * height * (kind == "P6" ? 3 : 1) * (largest > UINT8_MAX ? 2 : 1);
}

}  // namespace

size_t read_number(std::string_view bytes, size_t at, size_t width, bool big_endian) {
  if (at + width > bytes.size()) return 0;
  size_t value = 0;
  for (size_t i = 0; i < width; ++i) {
    value = value << 8 | static_cast<uint8_t>(bytes[at + (big_endian ? i : width - 1 - i)]);
  }
  return value;
}

const char* name_of(StillFormat format) {
  constexpr std::array kNames{"JPEG", "PNG", "TIFF", "WebP", "AVIF", "HEIC", "GIF", "BMP", "PNM"};
  return kNames[static_cast<size_t>(format)];
}

size_t signature_bytes(std::string_view head) {
  return has_brands(head) ? std::clamp(read_number(head, 0, 4, true), kShortestSignature, kLongestSignature)
                          : kShortestSignature;
}

std::optional<StillFormat> still_format(std::string_view head) {
  using enum StillFormat;
  if (head.size() < kShortestSignature) return std::nullopt;
  if (head.starts_with("\xff\xd8\xff")) return jpeg;
  if (head.starts_with("\x89PNG")) return png;
  if (head.starts_with("BM") && head.substr(6, 4) == "\0\0\0\0"sv) return bmp;
  if (head.starts_with("GIF87a") || head.starts_with("GIF89a")) return gif;
  if (head.starts_with("RIFF") && head.substr(8, 4) == "WEBP") return webp;
  for (const std::string_view start : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (head.starts_with(start)) return tiff;
  }
  if (head[0] == 'P' && head[1] >= '1' && head[1] <= '7' && std::isspace(static_cast<uint8_t>(head[2])))
    return pnm;
  return has_brands(head) ? format_by_brand(head) : std::nullopt;
}

std::optional<size_t> length_in_sequence(StillFormat format, std::string_view bytes) {
  if (format == StillFormat::jpeg) return jpeg_length(bytes);
  if (format == StillFormat::pnm) return pnm_length(bytes);
  if (format == StillFormat::bmp) return read_number(bytes, 2, 4, false);
  const std::optional<std::string_view> end =
      format == StillFormat::png ? png_chunk(bytes, "IEND") : std::nullopt;
  return end ? std::optional<size_t>(end->data() - bytes.data() + 4) : std::nullopt;
}

std::optional<std::string_view> png_chunk(std::string_view file, std::string_view type) {
  // After the signature, each chunk is a length, a type, the data and a checksum.
  for (size_t at = 8; at + 8 <= file.size();) {
    const size_t length = read_number(file, at, 4, true);
    if (file.substr(at + 4, 4) == type) return file.substr(at + 8, length);
    at += 12 + length;
  }
  return std::nullopt;
}

}  // namespace darter::media
