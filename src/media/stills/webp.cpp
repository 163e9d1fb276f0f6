#include <webp/demux.h>

#include <cstring>

#include "base/format.h"
#include "media/stills/decoders.h"
#include "media/stills/exif.h"

namespace darter::media {
namespace {

std::string_view exif_of(const WebPDemuxer* demuxer) {
  WebPChunkIterator chunk{};
  if (WebPDemuxGetChunk(demuxer, "EXIF", 1, &chunk) == 0) return {};
  const std::string_view exif(reinterpret_cast<const char*>(chunk.chunk.bytes), chunk.chunk.size);
  WebPDemuxReleaseChunkIterator(&chunk);
  return exif;
}

}  // namespace

// The decoder of animations takes a plain picture as one frame.
void decode_webp(const StillFile& file) {
  const WebPData data{file.data(), file.bytes.size()};
  int width = 0, height = 0;
  if (WebPGetInfo(data.bytes, data.size, &width, &height) == 0) fail("its header is damaged");
  Raster raster(width, height, 4, 8);
  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo info{};
  if (!decoder || WebPAnimDecoderGetInfo(decoder.get(), &info) == 0 || info.canvas_width != width ||
      info.canvas_height != height) {
    fail("it is cut short or damaged");
  }
  for (int ended_ms = 0; WebPAnimDecoderHasMoreFrames(decoder.get()) != 0;) {
    const double time = ended_ms / 1000.0;
    uint8_t* pixels = nullptr;
    if (WebPAnimDecoderGetNext(decoder.get(), &pixels, &ended_ms) == 0) fail("its data is damaged");
    std::memcpy(raster.data.data(), pixels, raster.data.size());
    Frame frame = file.render(raster);
    frame.time = time;
    orient(frame.picture, exif_of(WebPAnimDecoderGetDemuxer(decoder.get())));
    file.take({std::move(frame), "", info.frame_count > 1});
  }
}

}  // namespace darter::media
