#include "media/pixels.h"

extern "C" {
#include <libavutil/hwcontext.h>
#include <libavutil/imgutils.h>
}

#include <optional>

#include "base/format.h"

namespace darter::media {
namespace {

constexpr uint64_t kNotYuv = AV_PIX_FMT_FLAG_RGB | AV_PIX_FMT_FLAG_PAL;

std::optional<Picture::Format> picture_format(AVPixelFormat format) {
  if (format == AV_PIX_FMT_RGB24 || format == AV_PIX_FMT_RGB48) return Picture::Format::rgb;
  const AVPixFmtDescriptor* layout = av_pix_fmt_desc_get(format);
  constexpr uint64_t kOdd =
      AV_PIX_FMT_FLAG_BE | AV_PIX_FMT_FLAG_BITSTREAM | AV_PIX_FMT_FLAG_FLOAT | AV_PIX_FMT_FLAG_HWACCEL;
  if (!layout || (layout->flags & (kNotYuv | kOdd))) return std::nullopt;
  if (layout->nb_components == 1) return Picture::Format::grey;
  if (layout->nb_components < 3 || layout->comp[1].plane != 1) return std::nullopt;
  if (layout->comp[2].plane == 2) return Picture::Format::yuv_planar;
  if (layout->comp[1].offset == 0) return Picture::Format::yuv_semiplanar;
  return std::nullopt;
}

AVPixelFormat nearest_format(AVPixelFormat format) {
  if (is_picture_format(format)) return format;
  const AVPixFmtDescriptor& layout = *av_pix_fmt_desc_get(format);
  // YUV stays YUV, so that its matrix and range are applied in one place.
  const bool deep = layout.comp[0].depth > 8;
  if (deep && layout.nb_components < 3) return AV_PIX_FMT_GRAY16;
  if ((layout.flags & kNotYuv) || layout.nb_components < 3) return deep ? AV_PIX_FMT_RGB48 : AV_PIX_FMT_RGB24;
  if (deep) return AV_PIX_FMT_YUV444P16;
  return layout.log2_chroma_w == 0 ? AV_PIX_FMT_YUV444P : AV_PIX_FMT_YUV422P;
}

Picture::Matrix matrix_of(const AVFrame& frame) {
  switch (frame.colorspace) {
    case AVCOL_SPC_BT709:
    case AVCOL_SPC_SMPTE240M: return Picture::Matrix::bt709;
    case AVCOL_SPC_BT2020_NCL:
    case AVCOL_SPC_BT2020_CL: return Picture::Matrix::bt2020;
    case AVCOL_SPC_BT470BG:
    case AVCOL_SPC_SMPTE170M:
    case AVCOL_SPC_FCC: return Picture::Matrix::bt601;
    // As players and cameras have it: high definition is BT.709.
    default:
      return frame.width >= 1280 || frame.height > 576 ? Picture::Matrix::bt709 : Picture::Matrix::bt601;
  }
}

bool is_full_range(const AVFrame& frame, Picture::Format format) {
  if (format == Picture::Format::rgb) return true;
  if (frame.color_range != AVCOL_RANGE_UNSPECIFIED) return frame.color_range == AVCOL_RANGE_JPEG;
  return format == Picture::Format::grey ||
         std::string_view(av_get_pix_fmt_name(sample_format(frame))).starts_with("yuvj");
}

}  // namespace

bool is_picture_format(AVPixelFormat format) { return picture_format(format).has_value(); }

void allocate_planes(AVFrame& frame, int width, int height, const BufferPool& pool, uint64_t user) {
  // Keeps the rows of subsampled planes aligned too. SIMD code also reads a little past the last row.
  constexpr int kRowPixels = 128, kSlackBytes = 256;
  const auto format = static_cast<AVPixelFormat>(frame.format);
  int bytes = av_image_fill_linesizes(frame.linesize, format, FFALIGN(width, kRowPixels));
  if (bytes >= 0) bytes = av_image_fill_pointers(frame.data, format, height, nullptr, frame.linesize);
  if (bytes < 0) fail("a picture of {}x{} pixels is too large; scale it down", width, height);

  using Block = std::shared_ptr<uint8_t>;
  auto block = std::make_unique<Block>(user != 0 ? pool.take_clean(size_t{kSlackBytes} + bytes, user)
                                                 : pool.take(size_t{kSlackBytes} + bytes));
  av_image_fill_pointers(frame.data, format, height, block->get(), frame.linesize);
  const auto release = [](void* opaque, uint8_t*) { delete static_cast<Block*>(opaque); };
  Block* held = block.release();
  frame.buf[0] = av_buffer_create(held->get(), bytes, release, held, 0);
  if (!frame.buf[0]) {
    delete held;
    throw std::bad_alloc();
  }
  frame.extended_data = frame.data;
}

bool is_single_block(const AVFrame& frame) {
  return is_picture_format(static_cast<AVPixelFormat>(frame.format)) && frame.buf[0] && !frame.buf[1] &&
         frame.linesize[0] > 0;
}

Owned<AVFrame> repack(const AVFrame& frame, const BufferPool& pool, Owned<SwsContext>& converter) {
  Owned<AVFrame> copy = own(av_frame_alloc());
  copy->format = nearest_format(sample_format(frame));
  copy->width = frame.width;
  copy->height = frame.height;
  allocate_planes(*copy, frame.width, frame.height, pool);
  int status = av_frame_copy_props(copy.get(), &frame);
  if (frame.hw_frames_ctx) {
    status = av_hwframe_transfer_data(copy.get(), &frame, 0);
  } else if (copy->format == frame.format) {
    status = av_frame_copy(copy.get(), &frame);
  } else {
    convert_pixels(converter, frame, *copy);
  }
  if (status < 0) fail("cannot copy a frame: {}", explain(status));
  return copy;
}

Owned<AVFrame> copy_on_device(const AVFrame& frame, const BufferPool& pool) {
  Owned<AVFrame> copy = own(av_frame_alloc());
  copy->format = sample_format(frame);
  copy->width = frame.width;
  copy->height = frame.height;
  allocate_planes(*copy, frame.width, frame.height, pool);
  copy->format = frame.format;
  copy->hw_frames_ctx = own(av_buffer_ref(frame.hw_frames_ctx)).release();
  int status = av_frame_copy_props(copy.get(), &frame);
  if (status >= 0) status = av_hwframe_transfer_data(copy.get(), &frame, 0);
  if (status < 0) fail("cannot copy a frame: {}", explain(status));
  return copy;
}

bool has_alpha(const AVFrame& frame) {
  return av_pix_fmt_desc_get(sample_format(frame))->flags & AV_PIX_FMT_FLAG_ALPHA;
}

Raster to_raster(const AVFrame& frame, Owned<SwsContext>& converter) {
  const Owned<AVFrame> copy = own(av_frame_alloc());
  copy->format = AV_PIX_FMT_RGBA;
  copy->width = frame.width;
  copy->height = frame.height;
  if (av_frame_get_buffer(copy.get(), 0) < 0) throw std::bad_alloc();
  convert_pixels(converter, frame, *copy);
  Raster raster(frame.width, frame.height, 4, 8);
  const auto pitch = static_cast<int>(raster.pitch());
  av_image_copy_plane(raster.data.data(), pitch, copy->data[0], copy->linesize[0], pitch, frame.height);
  return raster;
}

AVPixelFormat sample_format(const AVFrame& frame) {
  if (!frame.hw_frames_ctx) return static_cast<AVPixelFormat>(frame.format);
  return reinterpret_cast<const AVHWFramesContext*>(frame.hw_frames_ctx->data)->sw_format;
}

Picture describe(const AVFrame& frame) {
  const AVPixFmtDescriptor& layout = *av_pix_fmt_desc_get(sample_format(frame));
  const std::optional<Picture::Format> format = picture_format(sample_format(frame));
  if (!format) fail("pixels of format {} are not supported; use --decoder cpu", layout.name);
  Picture picture{.format = *format, .width = frame.width, .height = frame.height};
  for (int plane = 0; plane < 3; ++plane) {
    picture.planes[plane] = frame.data[plane];
    picture.pitches[plane] = frame.linesize[plane];
  }
  picture.bits = layout.comp[0].depth;
  picture.bit_shift = layout.comp[0].shift;
  picture.chroma_shift_x = layout.log2_chroma_w;
  picture.chroma_shift_y = layout.log2_chroma_h;
  picture.matrix = matrix_of(frame);
  picture.full_range = is_full_range(frame, *format);
  picture.transfer = transfer_for(frame.color_trc);
  return picture;
}

}  // namespace darter::media
