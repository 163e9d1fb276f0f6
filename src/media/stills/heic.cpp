#ifndef DARTER_PORTABLE
#include <libheif/heif.h>

#include <cstring>

#include "base/format.h"
#include "media/stills/decoders.h"

namespace darter::media {
namespace {

template <class T, auto kRelease>
using Held = std::unique_ptr<T, std::integral_constant<decltype(kRelease), kRelease>>;

void check(const heif_error& error) {
  if (error.code != heif_error_Ok) fail("{}", error.message);
}

Picture::Transfer transfer_of(const heif_image_handle* handle) {
  heif_color_profile_nclx* profile = nullptr;
  if (heif_image_handle_get_nclx_color_profile(handle, &profile).code != heif_error_Ok || !profile)
    return Picture::Transfer::standard;
  return transfer_for(
      Held<heif_color_profile_nclx, heif_nclx_color_profile_free>(profile)->transfer_characteristics);
}

// The library joins a grid's tiles, and turns the picture the right way up.
Frame decode_image(const StillFile& file, const heif_image_handle* handle) {
  check_size(heif_image_handle_get_width(handle), heif_image_handle_get_height(handle));
  const bool alpha = heif_image_handle_has_alpha_channel(handle) != 0;
  const bool deep = heif_image_handle_get_luma_bits_per_pixel(handle) > 8;
  const heif_chroma wide = alpha ? heif_chroma_interleaved_RRGGBBAA_LE : heif_chroma_interleaved_RRGGBB_LE;
  const heif_chroma narrow = alpha ? heif_chroma_interleaved_RGBA : heif_chroma_interleaved_RGB;
  heif_image* image = nullptr;
  check(heif_decode_image(handle, &image, heif_colorspace_RGB, deep ? wide : narrow, nullptr));
  const Held<heif_image, heif_image_release> held(image);

  constexpr heif_channel kAll = heif_channel_interleaved;
  Raster raster(heif_image_get_width(image, kAll), heif_image_get_height(image, kAll), alpha ? 4 : 3,
                deep ? heif_image_get_bits_per_pixel_range(image, kAll) : 8);
  int pitch = 0;
  const uint8_t* pixels = heif_image_get_plane_readonly(image, kAll, &pitch);
  if (!pixels || pitch < raster.pitch()) fail("its decoder gave no pixels");
  for (ptrdiff_t y = 0; y < raster.height; ++y)
    std::memcpy(raster.row(y), pixels + y * pitch, raster.pitch());
  Frame frame = file.render(raster);
  frame.picture.transfer = transfer_of(handle);
  return frame;
}

}  // namespace

void decode_heic(const StillFile& file) {
  const Held<heif_context, heif_context_free> context(heif_context_alloc());
  check(heif_context_read_from_memory_without_copy(context.get(), file.data(), file.bytes.size(), nullptr));
  std::vector<heif_item_id> images(heif_context_get_number_of_top_level_images(context.get()));
  heif_context_get_list_of_top_level_image_IDs(context.get(), images.data(), static_cast<int>(images.size()));
  for (const heif_item_id id : images) {
    heif_image_handle* handle = nullptr;
    check(heif_context_get_image_handle(context.get(), id, &handle));
    const Held<heif_image_handle, heif_image_handle_release> held(handle);
    file.take({decode_image(file, handle)});
  }
}

}  // namespace darter::media
#endif
