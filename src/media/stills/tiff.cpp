// libtiff's own conversion to RGB keeps 8 bits and refuses floats, so the samples of the plain colour spaces
// are read here. Only the rare ones, such as YCbCr and L*a*b*, go through it.
#include <tiffio.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <mutex>

#include "base/dtype.h"
#include "base/format.h"
#include "media/stills/decoders.h"
#include "media/stills/exif.h"

namespace darter::media {
namespace {

// Before version 4.5, libtiff has one handler for the whole process.
thread_local std::array<char, 200> last_error{};

[[noreturn]] void fail_with_cause() { fail("{}", last_error[0] != 0 ? last_error.data() : "it is damaged"); }

class Tiff {
 public:
  explicit Tiff(std::string_view bytes) : bytes_(bytes) {
    static std::once_flag once;
    std::call_once(once, [] {
      TIFFSetWarningHandler(nullptr);
      TIFFSetErrorHandler([](const char*, const char* format, va_list arguments) {
        std::vsnprintf(last_error.data(), last_error.size(), format, arguments);
      });
    });
    last_error = {};
    tiff_ = TIFFClientOpen(
        "the file", "rm", this, read, [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; }, seek,
        [](thandle_t) { return 0; },
        [](thandle_t self) -> toff_t { return static_cast<Tiff*>(self)->bytes_.size(); }, nullptr, nullptr);
    if (!tiff_) fail_with_cause();
  }
  Tiff(const Tiff&) = delete;
  Tiff& operator=(const Tiff&) = delete;
  ~Tiff() { TIFFClose(tiff_); }

  TIFF* get() const { return tiff_; }

  template <class T>
  T field(uint32_t tag, T otherwise = 0) const {
    TIFFGetFieldDefaulted(tiff_, tag, &otherwise);
    return otherwise;
  }

 private:
  static tmsize_t read(thandle_t handle, void* to, tmsize_t size) {
    Tiff& self = *static_cast<Tiff*>(handle);
    const size_t count = self.position_ < self.bytes_.size()
                             ? self.bytes_.copy(static_cast<char*>(to), size, self.position_)
                             : 0;
    self.position_ += count;
    return static_cast<tmsize_t>(count);
  }

  static toff_t seek(thandle_t handle, toff_t offset, int whence) {
    Tiff& self = *static_cast<Tiff*>(handle);
    return self.position_ = offset + (whence == SEEK_CUR   ? self.position_
                                      : whence == SEEK_END ? self.bytes_.size()
                                                           : 0);
  }

  std::string_view bytes_;
  toff_t position_ = 0;
  TIFF* tiff_ = nullptr;
};

template <class T>
float load(const uint8_t* row, size_t index) {
  T value;
  std::memcpy(&value, row + index * sizeof(T), sizeof(T));
  return static_cast<float>(value);
}

// One page.
class Page {
 public:
  explicit Page(const Tiff& tiff) : tiff_(tiff) {
    check_size(width_, height_);
    if (space_ == PHOTOMETRIC_YCBCR && tiff.field<uint16_t>(TIFFTAG_COMPRESSION) == COMPRESSION_JPEG &&
        !planar_) {
      TIFFSetField(tiff.get(), TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
      space_ = PHOTOMETRIC_RGB;
    }
  }

  Raster read() {
    const bool grey = space_ == PHOTOMETRIC_MINISBLACK || space_ == PHOTOMETRIC_MINISWHITE;
    colours_ = grey || space_ == PHOTOMETRIC_PALETTE ? 1
               : space_ == PHOTOMETRIC_RGB           ? 3
               : space_ == PHOTOMETRIC_SEPARATED     ? 4
                                                     : 0;
    if (colours_ == 0) return convert_with_library();
    if (samples_ < colours_)
      fail("it has {} samples a pixel, where its colour space needs {}", samples_, colours_);
    choose_loader();
    if (space_ == PHOTOMETRIC_PALETTE &&
        (!is_plain() ||
         TIFFGetField(tiff_.get(), TIFFTAG_COLORMAP, &palette_[0], &palette_[1], &palette_[2]) == 0)) {
      fail("it has no usable palette");
    }
    uint16_t extras = 0;
    const uint16_t* kinds = nullptr;
    TIFFGetFieldDefaulted(tiff_.get(), TIFFTAG_EXTRASAMPLES, &extras, &kinds);
    has_alpha_ = samples_ > colours_ && extras > 0 && kinds[0] != EXTRASAMPLE_UNSPECIFIED;

    const int bits = space_ == PHOTOMETRIC_PALETTE ? 16 : is_plain() ? std::max(bits_, 8) : Raster::kFloat;
    Raster raster(width_, height_, (grey ? 1 : 3) + (has_alpha_ ? 1 : 0), bits);
    raster.premultiplied = has_alpha_ && kinds[0] == EXTRASAMPLE_ASSOCALPHA;
    read_blocks(raster);
    return raster;
  }

 private:
  // Whether the samples are unsigned and fit a Picture.
  bool is_plain() const { return (kind_ == SAMPLEFORMAT_UINT || kind_ == SAMPLEFORMAT_VOID) && bits_ <= 16; }

  void choose_loader() {
    using Loader = float (*)(const uint8_t*, size_t);
    constexpr std::array<Loader, 4> kUnsigned{load<uint8_t>, load<uint16_t>, load<uint32_t>, load<uint64_t>};
    constexpr std::array<Loader, 4> kSigned{load<int8_t>, load<int16_t>, load<int32_t>, load<int64_t>};
    constexpr std::array<Loader, 4> kFloats{nullptr, load<Half>, load<float>, load<double>};
    if (bits_ >= 8 && bits_ <= 64 && std::has_single_bit<unsigned>(bits_) && kind_ <= SAMPLEFORMAT_VOID) {
      load_ = (kind_ == SAMPLEFORMAT_INT      ? kSigned
               : kind_ == SAMPLEFORMAT_IEEEFP ? kFloats
                                              : kUnsigned)[std::countr_zero<unsigned>(bits_) - 3];
    }
    if (!load_ && !is_plain()) fail("its samples, of {} bits and format {}, are not supported", bits_, kind_);
  }

  float sample(const uint8_t* row, size_t index) const {
    if (load_) return load_(row, index);
    unsigned value = 0;
    for (size_t bit = index * bits_; bit < (index + 1) * bits_; ++bit)
      value = value << 1 | (row[bit / 8] >> (7 - bit % 8) & 1);
    return static_cast<float>(value);
  }

  // A block is a tile or a strip, with all its planes.
  void read_blocks(Raster& raster) const {
    TIFF* tiff = tiff_.get();
    const bool tiled = TIFFIsTiled(tiff) != 0;
    const uint32_t across = tiled ? tiff_.field<uint32_t>(TIFFTAG_TILEWIDTH) : width_;
    const uint32_t down = tiled ? tiff_.field<uint32_t>(TIFFTAG_TILELENGTH)
                                : std::min(tiff_.field<uint32_t>(TIFFTAG_ROWSPERSTRIP), height_);
    check_size(across, down);
    const int used = colours_ + (has_alpha_ ? 1 : 0);
    const size_t pitch = (size_t{across} * (planar_ ? 1 : samples_) * bits_ + 7) / 8;
    if (pitch * down > size_t{kMaxPixels} * 16)
      fail("its {} samples a pixel are too many for its size", samples_);
    std::vector<std::vector<uint8_t>> planes(planar_ ? used : 1, std::vector<uint8_t>(pitch * down));
    for (uint32_t top = 0; top < height_; top += down) {
      const uint32_t rows = std::min(down, height_ - top);
      for (uint32_t left = 0; left < width_; left += across) {
        for (size_t plane = 0; plane < planes.size(); ++plane) {
          const auto bytes = static_cast<tmsize_t>(pitch * (tiled ? down : rows));
          void* to = planes[plane].data();
          const tmsize_t got =
              tiled ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, left, top, 0, plane), to, bytes)
                    : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, plane), to, bytes);
          if (got != bytes) fail_with_cause();
        }
        for (size_t y = 0; y < rows; ++y) {
          for (size_t x = 0; x < std::min(across, width_ - left); ++x) {
            std::array<float, 5> values{};
            for (int i = 0; i < used; ++i)
              values[i] = sample(planes[planar_ ? i : 0].data() + y * pitch, planar_ ? x : x * samples_ + i);
            store(values, raster, raster.row(top + y) + (left + x) * raster.channels * raster.sample_bytes());
          }
        }
      }
    }
  }

  void store(std::array<float, 5> values, const Raster& raster, uint8_t* pixel) const {
    const float top = is_plain() ? static_cast<float>((1 << bits_) - 1) : 1;
    const float gain = is_plain() ? static_cast<float>((1 << raster.bits) - 1) / top : 1;
    const float first = values[0], black = values[3], alpha = values[colours_] * gain;
    for (int i = 0; i < 3; ++i) {
      float& value = values[i];
      if (space_ == PHOTOMETRIC_MINISWHITE) value = top - value;
      if (space_ == PHOTOMETRIC_SEPARATED) value = (top - value) * (top - black) / top;
      value = space_ == PHOTOMETRIC_PALETTE ? static_cast<float>(palette_[i][static_cast<size_t>(first)])
                                            : value * gain;
    }
    if (has_alpha_) values[raster.channels - 1] = alpha;
    if (raster.bits == Raster::kFloat)
      return void(std::memcpy(pixel, values.data(), sizeof(float) * raster.channels));
    for (int i = 0; i < raster.channels; ++i) {
      const auto level = static_cast<uint16_t>(std::lrint(values[i]));
      raster.bits > 8 ? void(reinterpret_cast<uint16_t*>(pixel)[i] = level) : void(pixel[i] = level);
    }
  }

  Raster convert_with_library() const {
    Raster raster(width_, height_, 4, 8);
    // Asking for the file's own orientation leaves the rows as they are stored.
    if (TIFFReadRGBAImageOriented(tiff_.get(), width_, height_,
                                  reinterpret_cast<uint32_t*>(raster.data.data()),
                                  tiff_.field<uint16_t>(TIFFTAG_ORIENTATION), 1) == 0) {
      fail_with_cause();
    }
    return raster;
  }

  const Tiff& tiff_;
  const uint32_t width_ = tiff_.field<uint32_t>(TIFFTAG_IMAGEWIDTH),
                 height_ = tiff_.field<uint32_t>(TIFFTAG_IMAGELENGTH);
  const int bits_ = tiff_.field<uint16_t>(TIFFTAG_BITSPERSAMPLE),
            samples_ = tiff_.field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
  const int kind_ = tiff_.field<uint16_t>(TIFFTAG_SAMPLEFORMAT);
  const bool planar_ = tiff_.field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE && samples_ > 1;
  int space_ =
      tiff_.field<uint16_t>(TIFFTAG_PHOTOMETRIC, samples_ < 3 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB);
  int colours_ = 0;
  bool has_alpha_ = false;
  std::array<const uint16_t*, 3> palette_{};
  float (*load_)(const uint8_t*, size_t) = nullptr;  // Null for samples that are packed into bits.
};

}  // namespace

void decode_tiff(const StillFile& file) {
  const Tiff tiff(file.bytes);
  while (true) {
    Frame frame = file.render(Page(tiff).read());
    orient(frame.picture, tiff.field<uint16_t>(TIFFTAG_ORIENTATION));
    file.take({std::move(frame)});
    if (TIFFLastDirectory(tiff.get()) != 0) return;
    if (TIFFReadDirectory(tiff.get()) == 0) fail_with_cause();
  }
}

}  // namespace darter::media
