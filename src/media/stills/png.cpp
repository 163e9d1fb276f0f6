#include <png.h>

#include <csetjmp>
#include <cstring>

#include "base/format.h"
#include "media/stills/decoders.h"
#include "media/stills/exif.h"
#include "media/stills/format.h"

namespace darter::media {
namespace {

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {
    if (!info) throw std::bad_alloc();
    png_set_read_fn(png, this, read);
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }

  // libpng leaves by longjmp, so `calls` must hold nothing that has a destructor.
  template <class Calls>
  void guard(Calls calls) {
    if (setjmp(png_jmpbuf(png)) != 0) fail("{}", message_);
    calls();
  }

  png_structp png =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, const char*) {});
  png_infop info = png_create_info_struct(png);

 private:
  [[noreturn]] static void on_error(png_structp png, const char* message) {
    static_cast<Reader*>(png_get_error_ptr(png))->message_ = message;
    png_longjmp(png, 1);
  }

  static void read(png_structp png, png_bytep to, size_t bytes) {
    std::string_view& rest = static_cast<Reader*>(png_get_io_ptr(png))->rest_;
    if (bytes > rest.size()) png_error(png, "it is cut short");
    std::memcpy(to, rest.data(), bytes);
    rest.remove_prefix(bytes);
  }

  std::string_view rest_;
  std::string message_;
};

}  // namespace

void decode_png(const StillFile& file) {
  Reader reader(file.bytes);
  png_structp png = reader.png;
  png_infop info = reader.info;
  reader.guard([&] {
    png_set_user_limits(png, kMaxPixels, kMaxPixels);
    png_read_info(png, info);
  });
  check_size(png_get_image_width(png, info), png_get_image_height(png, info));
  int passes = 1;
  reader.guard([&] {
    png_set_expand(png);
    png_set_swap(png);
    passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
  });
  Raster raster(png_get_image_width(png, info), png_get_image_height(png, info), png_get_channels(png, info),
                png_get_bit_depth(png, info));
  reader.guard([&] {
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < raster.height; ++y) png_read_row(png, raster.row(y), nullptr);
    }
  });
  Frame frame = file.render(raster);
  orient(frame.picture, png_chunk(file.bytes, "eXIf").value_or(""));
  // The second byte of this chunk is the transfer function.
  frame.picture.transfer =
      transfer_for(static_cast<int>(read_number(png_chunk(file.bytes, "cICP").value_or(""), 1, 1, true)));
  file.take({std::move(frame)});
}

}  // namespace darter::media
