// One function for each format, on the library that is made for it. Each fails with the cause alone. The
// colours are those that Pillow gives, since models are trained on those.
#pragma once

#include "media/stills/still.h"

namespace darter::media {

struct StillFile {
  std::string_view bytes;
  const Rendering& rendering;
  const BufferPool& pool;
  std::function<void(Still)> take;

  const uint8_t* data() const { return reinterpret_cast<const uint8_t*>(bytes.data()); }
  Frame render(const Raster& raster) const { return media::render(raster, rendering, pool); }
};

void decode_jpeg(const StillFile& file);
void decode_png(const StillFile& file);  // Unless it is animated.
void decode_tiff(const StillFile& file);
void decode_webp(const StillFile& file);
void decode_avif(const StillFile& file);
void decode_heic(const StillFile& file);
// For the formats that are as much a video as a picture, or too simple to need a library.
void decode_with_ffmpeg(const StillFile& file, bool animated, std::string_view exif = {});

}  // namespace darter::media
