// What the portable build has in place of the libraries that Debian does not offer for static linking.
#ifdef DARTER_PORTABLE
#include <tiffio.h>

#include "base/format.h"
#include "media/stills/decoders.h"
#include "media/stills/exif.h"
#include "media/stills/format.h"

extern "C" {
FILE* darter_stderr = stderr;  // See cmake/Libraries.cmake.

// With these defined, the linker leaves out libtiff's own, which need JBIG-KIT (under the GPL) and LERC.
int TIFFInitJBIG(TIFF* /*tiff*/, int /*scheme*/) {  // NOLINT(readability-identifier-naming)
  TIFFError("", "the portable build cannot read JBIG compression");
  return 0;
}
int TIFFInitLERC(TIFF* /*tiff*/, int /*scheme*/) {  // NOLINT(readability-identifier-naming)
  TIFFError("", "the portable build cannot read LERC compression");
  return 0;
}
}

namespace darter::media {
namespace {

constexpr const char* kRemedy = "convert it to JPEG or PNG, or build Darter with the system's libraries";

// The content of the first box of that type, less `skipped` bytes at its start.
std::optional<std::string_view> find_box(std::optional<std::string_view> boxes, std::string_view type,
                                         size_t skipped = 0) {
  for (size_t at = 0, size = 0; boxes && at + 8 + skipped <= boxes->size(); at += size) {
    size = read_number(*boxes, at, 4, true);
    if (size < 8) break;
    if (boxes->substr(at + 4, 4) == type) return boxes->substr(at + 8 + skipped, size - 8 - skipped);
  }
  return std::nullopt;
}

}  // namespace

void decode_heic(const StillFile& /*file*/) { fail("the portable build has no HEIC decoder; {}", kRemedy); }

// FFmpeg decodes one coded picture or a sequence, and passes over everything else in the file.
void decode_avif(const StillFile& file) {
  const auto meta = find_box(file.bytes, "meta", 4);
  const auto properties = find_box(find_box(meta, "iprp"), "ipco");
  if (find_box(find_box(meta, "iref", 4), "dimg"))
    fail("the portable build cannot join a grid of tiles; {}", kRemedy);
  if (file.rendering.background && find_box(properties, "auxC"))
    fail("the portable build cannot read its transparency; {}", kRemedy);
  const auto turns = static_cast<int>(read_number(find_box(properties, "irot").value_or(""), 0, 1, true) & 3);
  const auto mirror = find_box(properties, "imir");
  const auto take = [&](Still still) {
    turn_and_mirror(still.frame.picture, turns,
                    mirror ? static_cast<int>(read_number(*mirror, 0, 1, true) & 1) : -1);
    file.take(std::move(still));
  };
  decode_with_ffmpeg({file.bytes, file.rendering, file.pool, take}, find_box(file.bytes, "moov").has_value());
}

}  // namespace darter::media
#endif
