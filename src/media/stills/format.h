// Picture files, told by their contents.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace darter::media {

enum class StillFormat : uint8_t { jpeg, png, tiff, webp, avif, heic, gif, bmp, pnm };

// As in "JPEG".
const char* name_of(StillFormat format);

// How many of a file's first bytes still_format() needs to see, going by those that are known.
size_t signature_bytes(std::string_view head);
std::optional<StillFormat> still_format(std::string_view head);

// Programs write JPEG, PNG and BMP files one after another as a video. This gives the length of the first, or
// nothing if the bytes end before it does, or if whatever follows it belongs to it.
std::optional<size_t> length_in_sequence(StillFormat format, std::string_view bytes);

// The data of the first chunk of that type, or nothing.
std::optional<std::string_view> png_chunk(std::string_view file, std::string_view type);

// Bytes past the end count as zero.
size_t read_number(std::string_view bytes, size_t at, size_t width, bool big_endian);

}  // namespace darter::media
