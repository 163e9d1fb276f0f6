#pragma once

#include <optional>
#include <string_view>

#include "media/rendering.h"

struct jpeg_decompress_struct;

namespace darter::media {

// A JPEG that is ready for a device to decode.
struct CodedJpeg {
  Picture picture;                // As it will be, but for its plane.
  std::shared_ptr<uint8_t> scan;  // A jpeg::Scan with its data, in pinned memory.
  size_t bytes = 0;               // Of that.
  size_t sample_bytes = 0;

  size_t pixel_bytes() const { return size_t{1} * picture.pitches[0] * picture.height; }
};

// Nothing unless the file is a whole and ordinary JPEG: 8-bit grey or YCbCr, Huffman-coded in one scan.
std::optional<CodedJpeg> prepare_jpeg(std::string_view file, const Rendering& rendering,
                                      const BufferPool& pool);

// The same, once libjpeg has read the header and worked out the output's size. `data` follows the header.
std::optional<CodedJpeg> pack_scan(const jpeg_decompress_struct& info, const Picture& picture,
                                   std::string_view data, const BufferPool& pool);

}  // namespace darter::media
