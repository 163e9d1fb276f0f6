#include "media/stills/still.h"

#include "base/format.h"
#include "media/sources/input.h"
#include "media/stills/decoders.h"
#include "media/stills/exif.h"
#include "media/stills/format.h"
#include "media/video/decoder.h"

namespace darter::media {
namespace {

// FFmpeg decodes what there is of a GIF, and says nothing. After the header, each block is a few fixed bytes
// and then runs of data, each behind its length.
void require_whole_gif(std::string_view bytes) {
  const auto palette = [&](size_t at) {
    const size_t flags = read_number(bytes, at, 1, false);
    return flags & 0x80 ? size_t{6} << (flags & 7) : 0;
  };
  for (size_t at = 13 + palette(10); at < bytes.size() && (bytes[at] == ',' || bytes[at] == '!'); ++at) {
    at += bytes[at] == ',' ? 11 + palette(at + 9) : 2;
    while (at < bytes.size() && bytes[at] != 0) at += 1 + static_cast<uint8_t>(bytes[at]);
    if (at >= bytes.size()) fail("it is cut short, at {} bytes", bytes.size());
  }
}

void decode(StillFormat format, const StillFile& file) {
  switch (format) {
    case StillFormat::jpeg: return decode_jpeg(file);
    case StillFormat::png:
      if (!png_chunk(file.bytes, "acTL")) return decode_png(file);
      decode_with_ffmpeg(file, true, png_chunk(file.bytes, "eXIf").value_or(""));
      if (!png_chunk(file.bytes, "IEND")) fail("it is cut short, at {} bytes", file.bytes.size());
      return;
    case StillFormat::tiff: return decode_tiff(file);
    case StillFormat::webp: return decode_webp(file);
    case StillFormat::avif: return decode_avif(file);
    case StillFormat::heic: return decode_heic(file);
    case StillFormat::gif: require_whole_gif(file.bytes); return decode_with_ffmpeg(file, true);
    case StillFormat::bmp:
    case StillFormat::pnm: return decode_with_ffmpeg(file, false);
  }
}

}  // namespace

void decode_with_ffmpeg(const StillFile& file, bool animated, std::string_view exif) {
  Input input(std::make_unique<Connection>(file.bytes));
  std::optional<VideoDecoder> decoder;
  std::string damage;
  for (bool more = true; more && damage.empty();) {
    const std::optional<Packet> packet = input.read();
    more = packet.has_value();
    if (!decoder && !packet) fail("it is cut short, or holds no picture");
    if (!decoder) decoder.emplace(packet->track, file.pool, DecoderOptions{.rendering = file.rendering});
    decoder->send(packet.value_or(Packet{}));
    while (std::optional<Frame> frame = decoder->receive()) {
      if (!decoder->damage().empty()) break;
      orient(frame->picture, exif);
      file.take({std::move(*frame), "", animated});
    }
    damage = decoder->damage().empty() ? input.damage() : decoder->damage();
  }
  if (!damage.empty()) fail("{}", damage);
}

void decode_stills(std::string_view bytes, const Rendering& rendering, const BufferPool& pool,
                   const std::function<void(Still)>& take) {
  const std::optional<StillFormat> format = still_format(bytes);
  if (!format) fail("it is no picture in a format that Darter reads");
  int pictures = 0;
  const auto finish = [&](Still still) {
    Picture& picture = still.frame.picture;
    if (format != StillFormat::jpeg) set_display_size(picture);  // A JPEG may have been reduced.
    apply_range(picture, rendering);
    if (pictures++ == 0 && still.warning.empty() && !rendering.range && !rendering.auto_range)
      still.warning = flatness_of(picture);
    take(std::move(still));
  };
  try {
    decode(*format, {bytes, rendering, pool, finish});
    if (pictures == 0) fail("it holds no picture");
  } catch (const Error& error) {
    fail("cannot decode this {} image{}: {}", name_of(*format),
         pictures > 0 ? text(" after frame {}", pictures - 1) : "", error.what());
  }
}

}  // namespace darter::media
