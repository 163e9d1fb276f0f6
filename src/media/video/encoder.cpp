#include "media/video/encoder.h"

#include <wels/codec_api.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/format.h"
#include "media/pixels.h"

namespace darter::media {
namespace {

constexpr int kUsualRate = 30;  // Only a guide for the encoders.

void check(int status) {
  if (status < 0) fail("cannot encode a picture: {}", status_text(status));
}

Owned<AVFrame> blank_frame(AVPixelFormat format, int width, int height) {
  Owned<AVFrame> frame = own(av_frame_alloc());
  frame->format = format;
  frame->width = width;
  frame->height = height;
  check(av_frame_get_buffer(frame.get(), 0));
  return frame;
}

void copy_rows(uint8_t* to, size_t to_pitch, const uint8_t* from, size_t from_pitch, size_t bytes,
               size_t rows) {
  for (size_t y = 0; y < rows; ++y) std::memcpy(to + y * to_pitch, from + y * from_pitch, bytes);
}

void convert(Owned<SwsContext>& converter, RgbView image, AVFrame& to) {
  // swscale reads past the last pixel, so it needs a copy with FFmpeg's padding.
  const Owned<AVFrame> from =
      blank_frame(image.channels == 1 ? AV_PIX_FMT_GRAY8 : AV_PIX_FMT_RGB24, image.width, image.height);
  const size_t row_bytes = size_t{1} * image.channels * image.width;
  copy_rows(from->data[0], from->linesize[0], image.pixels, row_bytes, row_bytes, image.height);
  convert_pixels(converter, *from, to);
}

// For frames like this one. Those of FFmpeg's encoders that would aim at a very low bit rate get a fixed
// quantiser.
Owned<AVCodecContext> open_encoder(const AVCodec* codec, const AVFrame& frame) {
  start_ffmpeg();
  Owned<AVCodecContext> context = own(avcodec_alloc_context3(codec));
  context->width = frame.width;
  context->height = frame.height;
  context->pix_fmt = static_cast<AVPixelFormat>(frame.format);
  context->colorspace = frame.colorspace;
  context->color_range = frame.color_range;
  context->time_base = {1, kUsualRate};
  context->gop_size = 2 * kUsualRate;
  if (codec->id == AV_CODEC_ID_MPEG4 || codec->id == AV_CODEC_ID_H264)
    context->flags |= AV_CODEC_FLAG_GLOBAL_HEADER;
  if (codec->id == AV_CODEC_ID_MPEG4 || codec->id == AV_CODEC_ID_MJPEG) {
    context->flags |= AV_CODEC_FLAG_QSCALE;
    context->global_quality = 3 * FF_QP2LAMBDA;
  }
  Dictionary settings;
  settings.set("preset", "superfast");
  settings.set("tune", "zerolatency");
  settings.set("forced-idr", 1);
  check(avcodec_open2(context.get(), nullptr, settings.address()));
  return context;
}

CodedFrame encode_with(AVCodecContext& context, AVFrame& frame) {
  frame.quality = context.global_quality;
  check(avcodec_send_frame(&context, &frame));
  const Owned<AVPacket> packet = own(av_packet_alloc());
  check(avcodec_receive_packet(&context, packet.get()));
  return {{reinterpret_cast<const char*>(packet->data), static_cast<size_t>(packet->size)},
          (packet->flags & AV_PKT_FLAG_KEY) != 0};
}

// Its own threads are left off, since all the encoders of a process would share four.
class OpenH264 {
 public:
  static bool takes(int width, int height) {
    constexpr int kSide = 16, kMostMacroblocks = 36864, kLongestSide = 4096;
    return std::min(width, height) >= kSide && std::max(width, height) <= kLongestSide &&
           FFALIGN(width, kSide) / kSide * (FFALIGN(height, kSide) / kSide) <= kMostMacroblocks;
  }

  explicit OpenH264(const AVFrame& frame) {
    constexpr int kQuantiser = 24;
    ISVCEncoder* made = nullptr;
    require(WelsCreateSVCEncoder(&made));
    encoder_.reset(made);
    int quiet = WELS_LOG_QUIET;
    encoder_->SetOption(ENCODER_OPTION_TRACE_LEVEL, &quiet);
    SEncParamExt settings;
    require(encoder_->GetDefaultParams(&settings));
    SSpatialLayerConfig& layer = settings.sSpatialLayers[0];
    settings.iPicWidth = layer.iVideoWidth = frame.width;
    settings.iPicHeight = layer.iVideoHeight = frame.height;
    settings.fMaxFrameRate = layer.fFrameRate = kUsualRate;
    settings.iRCMode = RC_OFF_MODE;
    layer.iDLayerQp = kQuantiser;
    settings.iComplexityMode = LOW_COMPLEXITY;
    settings.eSpsPpsIdStrategy = CONSTANT_ID;
    settings.iMultipleThreadIdc = 1;
    settings.bEnableFrameSkip = settings.bEnableAdaptiveQuant = false;
    settings.bEnableBackgroundDetection = settings.bEnableSceneChangeDetect = false;
    layer.bVideoSignalTypePresent = layer.bColorDescriptionPresent = true;
    layer.uiColorMatrix = frame.colorspace;
    require(encoder_->InitializeExt(&settings));
    SFrameBSInfo output{};
    require(encoder_->EncodeParameterSets(&output));
    header_ = bytes_of(output);
  }

  const std::string& header() const { return header_; }

  CodedFrame encode(const AVFrame& frame, bool key) {
    SSourcePicture picture{
        .iColorFormat = videoFormatI420, .iPicWidth = frame.width, .iPicHeight = frame.height};
    std::copy_n(frame.linesize, 3, picture.iStride);
    std::copy_n(frame.data, 3, picture.pData);
    picture.uiTimeStamp = frame.pts * 1000 / kUsualRate;
    if (key) require(encoder_->ForceIntraFrame(true));
    SFrameBSInfo output{};
    require(encoder_->EncodeFrame(&picture, &output));
    return {bytes_of(output), output.eFrameType == videoFrameTypeIDR};
  }

 private:
  static void require(int status) {
    if (status != 0) fail("the H.264 encoder gave error {}", status);
  }

  static std::string bytes_of(const SFrameBSInfo& output) {
    std::string bytes;
    for (const SLayerBSInfo& layer : std::span(output.sLayerInfo).first(output.iLayerNum)) {
      bytes.append(reinterpret_cast<const char*>(layer.pBsBuf),
                   std::accumulate(layer.pNalLengthInByte, layer.pNalLengthInByte + layer.iNalCount, 0));
    }
    return bytes;
  }

  std::unique_ptr<ISVCEncoder, void (*)(ISVCEncoder*)> encoder_{nullptr, WelsDestroySVCEncoder};
  std::string header_;
};

}  // namespace

std::string encode_image(RgbView image, bool png) {
  const AVPixelFormat format = !png                  ? AV_PIX_FMT_YUVJ444P
                               : image.channels == 1 ? AV_PIX_FMT_GRAY8
                                                     : AV_PIX_FMT_RGB24;
  const Owned<AVFrame> frame = blank_frame(format, image.width, image.height);
  frame->color_range = AVCOL_RANGE_JPEG;
  frame->pts = 0;
  Owned<SwsContext> converter;
  convert(converter, image, *frame);
  return encode_with(*open_encoder(avcodec_find_encoder(png ? AV_CODEC_ID_PNG : AV_CODEC_ID_MJPEG), *frame),
                     *frame)
      .bytes;
}

struct VideoEncoder::State {
  Owned<AVFrame> frame;
  Owned<SwsContext> converter;
  std::optional<OpenH264> h264;
  Owned<AVCodecContext> other;
};

VideoEncoder::VideoEncoder(int width, int height)
    : state_(new State{blank_frame(AV_PIX_FMT_YUV420P, FFALIGN(width, 2), FFALIGN(height, 2))}) {
  AVFrame& frame = *state_->frame;
  // MPEG-4 cannot state its matrix, so this is the one that players assume.
  frame.colorspace = width >= 1280 || height > 576 ? AVCOL_SPC_BT709 : AVCOL_SPC_SMPTE170M;
  frame.color_range = AVCOL_RANGE_MPEG;
  frame.pts = 0;
  if (OpenH264::takes(frame.width, frame.height)) {
    state_->h264.emplace(frame);
    return;
  }
  const AVCodec* x264 = avcodec_find_encoder_by_name("libx264");
  state_->other = open_encoder(x264 ? x264 : avcodec_find_encoder(AV_CODEC_ID_MPEG4), frame);
}

VideoEncoder::~VideoEncoder() = default;

void VideoEncoder::load(RgbView frame) {
  check(av_frame_make_writable(state_->frame.get()));
  convert(state_->converter, frame, *state_->frame);
}

std::optional<Picture> VideoEncoder::load_as_it_is(const Picture& picture) {
  AVFrame& frame = *state_->frame;
  check(av_frame_make_writable(&frame));
  const Picture copy = media::describe(frame);
  const bool interleaved = picture.format == Picture::Format::yuv_semiplanar;
  const bool same_samples = (interleaved || picture.format == copy.format) && picture.bits == copy.bits &&
                            picture.chroma_shift_x == 1 && picture.chroma_shift_y == 1;
  const bool same_colours = picture.matrix == copy.matrix && !picture.full_range &&
                            picture.transfer == copy.transfer && picture.black == picture.white;
  const bool same_shape = picture.width == copy.width && picture.height == copy.height &&
                          picture.display_width == copy.width && picture.window.width == 0 &&
                          !picture.flip_x && !picture.flip_y && !picture.transpose;
  if (!same_samples || !same_colours || !same_shape) return std::nullopt;

  for (int plane = 0; plane < (interleaved ? 1 : 3); ++plane) {
    const int shift = plane > 0 ? 1 : 0;
    copy_rows(frame.data[plane], frame.linesize[plane], picture.planes[plane], picture.pitches[plane],
              frame.width >> shift, frame.height >> shift);
  }
  for (ptrdiff_t y = 0; interleaved && y < frame.height / 2; ++y) {
    const uint8_t* pairs = picture.planes[1] + y * picture.pitches[1];
    uint8_t *u = frame.data[1] + y * frame.linesize[1], *v = frame.data[2] + y * frame.linesize[2];
    for (ptrdiff_t x = 0; x < copy.width / 2; ++x) {
      u[x] = pairs[2 * x];
      v[x] = pairs[2 * x + 1];
    }
  }
  return copy;
}

CodedFrame VideoEncoder::encode(bool key) {
  AVFrame& frame = *state_->frame;
  ++frame.pts;
  frame.pict_type = key ? AV_PICTURE_TYPE_I : AV_PICTURE_TYPE_NONE;
  return state_->h264 ? state_->h264->encode(frame, key) : encode_with(*state_->other, frame);
}

void VideoEncoder::describe(AVCodecParameters& parameters) const {
  if (state_->other) return check(avcodec_parameters_from_context(&parameters, state_->other.get()));
  const AVFrame& frame = *state_->frame;
  parameters.codec_type = AVMEDIA_TYPE_VIDEO;
  parameters.codec_id = AV_CODEC_ID_H264;
  parameters.format = frame.format;
  parameters.width = frame.width;
  parameters.height = frame.height;
  parameters.color_space = frame.colorspace;
  parameters.color_range = frame.color_range;
  const std::string& header = state_->h264->header();
  parameters.extradata = static_cast<uint8_t*>(av_mallocz(header.size() + AV_INPUT_BUFFER_PADDING_SIZE));
  if (!parameters.extradata) throw std::bad_alloc();
  parameters.extradata_size = static_cast<int>(header.size());
  std::ranges::copy(header, parameters.extradata);
}

}  // namespace darter::media
