#include "media/stills/still.h"

#include <climits>
#include <cstdio>

#include "base/file.h"
#include "base/format.h"
#include "media/sources/location.h"
#include "media/stills/exif.h"
#include "media/stills/jpeg.h"
#include "media/track.h"
#include "media/video/decoder.h"

namespace darter::media {
namespace {

using namespace std::string_view_literals;

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

constexpr size_t kSignatureBytes = 12;

AVCodecID codec_of(std::string_view bytes) {
  if (bytes.size() < kSignatureBytes) return AV_CODEC_ID_NONE;
  if (bytes.starts_with("\xff\xd8\xff")) return AV_CODEC_ID_MJPEG;
  if (bytes.starts_with("\x89PNG")) return AV_CODEC_ID_PNG;
  if (bytes.starts_with("BM") && bytes.substr(6, 4) == "\0\0\0\0"sv) return AV_CODEC_ID_BMP;
  if (bytes.starts_with("II*\0"sv) || bytes.starts_with("MM\0*"sv)) return AV_CODEC_ID_TIFF;
  if (bytes.starts_with("RIFF") && bytes.substr(8, 4) == "WEBP") return AV_CODEC_ID_WEBP;
  return AV_CODEC_ID_NONE;
}

Still decode_with_ffmpeg(std::string& bytes, AVCodecID codec, const BufferPool& pool) {
  const auto track = std::make_shared<Track>();
  track->parameters->codec_type = AVMEDIA_TYPE_VIDEO;
  track->parameters->codec_id = codec;
  VideoDecoder decoder(track, pool, {});
  Owned<AVPacket> packet = own(av_packet_alloc());
  packet->data = reinterpret_cast<uint8_t*>(bytes.data());
  packet->size = static_cast<int>(bytes.size());
  decoder.send({.data = std::move(packet), .track = track, .arrived = Clock::now()});
  std::optional<Frame> frame = decoder.receive();
  if (!frame) fail("cannot decode this {} image: {}", avcodec_get_name(codec), decoder.damage());
  return {std::move(*frame), decoder.damage()};
}

}  // namespace

bool is_still(const std::string& path) {
  // A motion JPEG starts as a photo does, and a photo too may hold several JPEGs.
  const std::string extension = extension_of(path);
  if (extension == "mjpg" || extension == "mjpeg") return false;
  const File file(std::fopen(path.c_str(), "rbe"));
  char head[kSignatureBytes];
  return file && codec_of({head, std::fread(head, 1, sizeof head, file.get())}) != AV_CODEC_ID_NONE;
}

Still read_still(const std::string& path, const BufferPool& pool) {
  std::string bytes = read_file(path, INT_MAX - AV_INPUT_BUFFER_PADDING_SIZE);
  const AVCodecID codec = codec_of(bytes);
  Still still =
      codec == AV_CODEC_ID_MJPEG ? decode_jpeg(bytes, pool) : decode_with_ffmpeg(bytes, codec, pool);
  Picture& picture = still.frame.picture;
  if (codec == AV_CODEC_ID_PNG) orient(picture, png_exif(bytes));
  if (codec == AV_CODEC_ID_WEBP) orient(picture, webp_exif(bytes));
  if (codec == AV_CODEC_ID_TIFF) orient(picture, bytes);
  set_display_size(picture);
  return still;
}

}  // namespace darter::media
