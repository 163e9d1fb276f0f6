#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <vector>

// jpeglib.h needs <cstdio> before it.
#include <jerror.h>
#include <jpeglib.h>

#include "base/format.h"
#include "media/jpeg/coded.h"
#include "media/stills/decoders.h"
#include "media/stills/exif.h"
#include "media/stills/format.h"

namespace darter::media {
namespace {

class Decompressor {
 public:
  Decompressor() {
    info.err = jpeg_std_error(&errors_);
    info.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
  }
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;
  ~Decompressor() { jpeg_destroy_decompress(&info); }

  // libjpeg leaves by longjmp, so `calls` must hold nothing that has a destructor.
  template <class Calls>
  void guard(Calls calls) {
    if (setjmp(escape_) != 0) fail("{}", message);
    calls();
  }

  jpeg_decompress_struct info{};
  char message[JMSG_LENGTH_MAX] = {};
  bool file_ended = false, data_missing = false;

 private:
  [[noreturn]] static void on_error(j_common_ptr common) {
    auto* self = static_cast<Decompressor*>(common->client_data);
    common->err->format_message(common, self->message);
    std::longjmp(self->escape_, 1);
  }

  // Most warnings are about harmless oddities, such as stray bytes between markers.
  static void on_message(j_common_ptr common, int /*level*/) {
    auto* self = static_cast<Decompressor*>(common->client_data);
    const int code = common->err->msg_code;
    if (code == JWRN_JPEG_EOF) self->file_ended = true;
    if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC) {
      self->data_missing = true;
      common->err->format_message(common, self->message);
    }
  }

  jpeg_error_mgr errors_{};
  std::jmp_buf escape_{};
};

// JPEG files hold their inks inverted, as Photoshop first wrote them.
void inks_to_rgb(const uint8_t* inks, uint8_t* rgb, size_t width) {
  for (size_t x = 0; x < width; ++x) {
    for (size_t c = 0; c < 3; ++c) rgb[3 * x + c] = (inks[4 * x + c] * inks[4 * x + 3] + 127) / 255;
  }
}

std::string_view find_exif(const jpeg_decompress_struct& info) {
  for (jpeg_saved_marker_ptr marker = info.marker_list; marker; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with("Exif")) return data;
  }
  return {};
}

// libjpeg can decode at a half, a quarter or an eighth of the size for much less work.
int reduction_for(const Picture& whole, const Rendering& rendering) {
  // So much is left for the model's own filter to do, which then hides how the pixels were made.
  constexpr double kLeastShrinkageLeft = 3;
  // A side that the reduction does not divide comes out a little long, by at most this share of a model's
  // pixel.
  constexpr double kLargestStretch = 0.07;
  if (!rendering.shrinkage || rendering.auto_range) return 1;
  const double shrinkage = rendering.shrinkage(whole.display_width, whole.display_height);
  int reduction = 8;
  for (; reduction > 1; reduction /= 2) {
    const int excess = std::max(-whole.width & (reduction - 1), -whole.height & (reduction - 1));
    if (shrinkage >= kLeastShrinkageLeft * reduction && excess <= kLargestStretch * shrinkage) break;
  }
  return reduction;
}

// Gives the picture as it will come out, but for its plane.
Picture read_header(Decompressor& jpeg, std::string_view file, const Rendering& rendering) {
  jpeg_decompress_struct& info = jpeg.info;
  jpeg.guard([&] {
    jpeg_create_decompress(&info);
    jpeg_mem_src(&info, reinterpret_cast<const uint8_t*>(file.data()), file.size());
    jpeg_save_markers(&info, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&info, TRUE);
  });
  Picture picture{.width = static_cast<int>(info.image_width), .height = static_cast<int>(info.image_height)};
  orient(picture, find_exif(info));
  set_display_size(picture);
  info.scale_num = 1;
  info.scale_denom = reduction_for(picture, rendering);
  jpeg.guard([&] { jpeg_calc_output_dimensions(&info); });
  picture.width = static_cast<int>(info.output_width);
  picture.height = static_cast<int>(info.output_height);
  picture.pitches[0] = 3 * picture.width;
  return picture;
}

}  // namespace

std::optional<CodedJpeg> prepare_jpeg(std::string_view file, const Rendering& rendering,
                                      const BufferPool& pool) {
  if (still_format(file) != StillFormat::jpeg || rendering.auto_range) return std::nullopt;
  try {
    Decompressor jpeg;
    Picture picture = read_header(jpeg, file, rendering);
    if (jpeg.file_ended) return std::nullopt;
    apply_range(picture, rendering);
    return pack_scan(jpeg.info, picture, file.substr(file.size() - jpeg.info.src->bytes_in_buffer), pool);
  } catch (const Error&) {
    return std::nullopt;  // decode_jpeg() says what is wrong.
  }
}

void decode_jpeg(const StillFile& file) {
  Decompressor jpeg;
  jpeg_decompress_struct& info = jpeg.info;
  const Picture picture = read_header(jpeg, file.bytes, file.rendering);
  const size_t width = picture.width;
  BlankFrame blank = make_rgb_frame(picture.width, picture.height, file.pool);
  blank.frame.picture = picture;
  blank.frame.picture.planes[0] = blank.pixels;
  const bool has_inks = info.out_color_space == JCS_CMYK;
  if (!has_inks) info.out_color_space = JCS_RGB;
  std::vector<uint8_t> inks(has_inks ? 4 * width : 0);
  jpeg.guard([&] {
    jpeg_start_decompress(&info);
    while (info.output_scanline < info.output_height) {
      uint8_t* rgb = blank.pixels + 3 * width * info.output_scanline;
      uint8_t* row = has_inks ? inks.data() : rgb;
      jpeg_read_scanlines(&info, &row, 1);
      if (has_inks) inks_to_rgb(row, rgb, width);
    }
  });
  if (jpeg.file_ended && jpeg.data_missing) fail("it is cut short, at {} bytes", file.bytes.size());
  file.take(
      {std::move(blank.frame), jpeg.data_missing ? text("the image is damaged: {}", jpeg.message) : ""});
}

}  // namespace darter::media
