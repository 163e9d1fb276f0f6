#ifndef DARTER_PORTABLE
#include <avif/avif.h>

#include <bit>

#include "base/format.h"
#include "media/stills/decoders.h"
#include "media/stills/exif.h"

namespace darter::media {

void decode_avif(const StillFile& file) {
  const std::unique_ptr<avifDecoder, decltype(&avifDecoderDestroy)> decoder(avifDecoderCreate(),
                                                                            avifDecoderDestroy);
  if (!decoder) throw std::bad_alloc();
  const auto check = [&](avifResult result) {
    const std::string_view detail = static_cast<const char*>(decoder->diag.error);
    if (result != AVIF_RESULT_OK)
      fail("{}{}{}", avifResultToString(result), detail.empty() ? "" : ": ", detail);
  };
  decoder->strictFlags =
      AVIF_STRICT_DISABLED;  // Widespread encoders leave out boxes that the standard asks for.
  check(avifDecoderSetIOMemory(decoder.get(), file.data(), file.bytes.size()));
  check(avifDecoderParse(decoder.get()));
  check_size(decoder->image->width, decoder->image->height);
  for (int index = 0; index < decoder->imageCount; ++index) {
    check(avifDecoderNextImage(decoder.get()));
    const avifImage& image = *decoder->image;
    avifRGBImage rgb;
    avifRGBImageSetDefaults(&rgb, &image);
    rgb.format = image.alphaPlane ? AVIF_RGB_FORMAT_RGBA : AVIF_RGB_FORMAT_RGB;
    Raster raster(image.width, image.height, image.alphaPlane ? 4 : 3, static_cast<int>(rgb.depth));
    rgb.pixels = raster.data.data();
    rgb.rowBytes = raster.pitch();
    check(avifImageYUVToRGB(&image, &rgb));

    Frame frame = file.render(raster);
    frame.time = decoder->imageTiming.pts;
    frame.picture.transfer = transfer_for(image.transferCharacteristics);
    // The mirror's one member has had two names.
    turn_and_mirror(frame.picture, image.transformFlags & AVIF_TRANSFORM_IROT ? image.irot.angle : 0,
                    image.transformFlags & AVIF_TRANSFORM_IMIR ? std::bit_cast<uint8_t>(image.imir) : -1);
    file.take({std::move(frame), "", decoder->imageCount > 1});
  }
}

}  // namespace darter::media
#endif
