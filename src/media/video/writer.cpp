#include "media/video/writer.h"

#include <algorithm>
#include <cmath>

#include "base/file.h"
#include "base/format.h"
#include "media/ffmpeg.h"
#include "media/sources/location.h"

namespace darter::media {
namespace {

// Divides into frames at 24, 25, 29.97, 30 and 60 a second, and fits MPEG-4's 16 bits.
constexpr AVRational kTimeBase{1, 30000};

struct CloseOutput {
  void operator()(AVFormatContext* context) const {
    avio_closep(&context->pb);
    avformat_free_context(context);
  }
};

// An encoder that takes RGB.
class Encoder {
 public:
  Encoder(std::string path, const AVCodec* codec, AVPixelFormat format, int width, int height)
      : path_(std::move(path)), context(own(avcodec_alloc_context3(codec))) {
    start_ffmpeg();
    take_logged_error();
    context->width = width;
    context->height = height;
    context->pix_fmt = format;
    context->time_base = kTimeBase;
  }

  void check(int status) const {
    if (status < 0) fail("cannot write {}: {}", path_, status_text(status));
  }

  // Takes a fixed quantiser, for the encoders that would otherwise aim at a very low bit rate.
  void keep_quality() const {
    context->flags |= AV_CODEC_FLAG_QSCALE;
    context->global_quality = 3 * FF_QP2LAMBDA;
  }

  void send(RgbView image, int64_t stamp) {
    const Owned<AVFrame> from = own(av_frame_alloc()), to = own(av_frame_alloc());
    from->format = image.channels == 1 ? AV_PIX_FMT_GRAY8 : AV_PIX_FMT_RGB24;
    from->width = image.width;
    from->height = image.height;
    // swscale reads past the last pixel, so it needs a copy with FFmpeg's padding.
    check(av_frame_get_buffer(from.get(), 0));
    const size_t row_bytes = size_t{1} * image.channels * image.width;
    for (size_t y = 0; y < image.height; ++y)
      std::copy_n(image.pixels + y * row_bytes, row_bytes, from->data[0] + y * from->linesize[0]);
    to->format = context->pix_fmt;
    to->width = context->width;
    to->height = context->height;
    to->colorspace = context->colorspace;
    to->color_range = context->color_range;
    to->quality = context->global_quality;
    to->pts = stamp;
    check(av_frame_get_buffer(to.get(), 0));
    convert_pixels(converter_, *from, *to);
    check(avcodec_send_frame(context.get(), to.get()));
  }

  // Null if there is none yet.
  Owned<AVPacket> receive() const {
    Owned<AVPacket> packet = own(av_packet_alloc());
    const int status = avcodec_receive_packet(context.get(), packet.get());
    if (status == AVERROR(EAGAIN) || status == AVERROR_EOF) return nullptr;
    check(status);
    return packet;
  }

 private:
  std::string path_;
  Owned<SwsContext> converter_;

 public:
  Owned<AVCodecContext> context;
};

const AVCodec* video_codec() {
  const AVCodec* x264 = avcodec_find_encoder_by_name("libx264");
  return x264 ? x264 : avcodec_find_encoder(AV_CODEC_ID_MPEG4);
}

}  // namespace

bool is_image_output(const std::string& path) {
  const std::string extension = extension_of(path);
  return extension == "jpg" || extension == "jpeg" || extension == "png";
}

bool is_video_output(const std::string& path) {
  const std::string extension = extension_of(path);
  return extension == "mp4" || extension == "mov" || extension == "mkv";
}

std::string encode_image(RgbView image, bool png) {
  const AVPixelFormat format = !png                  ? AV_PIX_FMT_YUVJ444P
                               : image.channels == 1 ? AV_PIX_FMT_GRAY8
                                                     : AV_PIX_FMT_RGB24;
  Encoder encoder(png ? "a PNG" : "a JPEG", avcodec_find_encoder(png ? AV_CODEC_ID_PNG : AV_CODEC_ID_MJPEG),
                  format, image.width, image.height);
  encoder.context->color_range = AVCOL_RANGE_JPEG;
  if (!png) encoder.keep_quality();
  encoder.check(avcodec_open2(encoder.context.get(), nullptr, nullptr));
  encoder.send(image, 0);
  encoder.check(avcodec_send_frame(encoder.context.get(), nullptr));
  const Owned<AVPacket> packet = encoder.receive();
  if (!packet) encoder.check(AVERROR_BUG);
  return {reinterpret_cast<const char*>(packet->data), static_cast<size_t>(packet->size)};
}

void write_image(const std::string& path, RgbView image) {
  write_file(path, {encode_image(image, extension_of(path) == "png")});
}

struct VideoWriter::State {
  Encoder encoder;
  std::unique_ptr<AVFormatContext, CloseOutput> file;
  int64_t last_stamp = -1;
  int64_t last_step = kTimeBase.den / 25;

  void write_packets() const {
    while (const Owned<AVPacket> packet = encoder.receive()) {
      packet->duration = last_step;  // Only the last frame's is not implied by the next.
      av_packet_rescale_ts(packet.get(), kTimeBase, file->streams[0]->time_base);
      encoder.check(av_write_frame(file.get(), packet.get()));
    }
  }
};

VideoWriter::VideoWriter(const std::string& path, int width, int height)
    : state_(new State{{path, video_codec(), AV_PIX_FMT_YUV420P, FFALIGN(width, 2), FFALIGN(height, 2)}}) {
  const Encoder& encoder = state_->encoder;
  AVCodecContext& context = *encoder.context;
  // MPEG-4 cannot state its matrix, so this is the one that players assume.
  context.colorspace = width >= 1280 || height > 576 ? AVCOL_SPC_BT709 : AVCOL_SPC_SMPTE170M;
  context.color_range = AVCOL_RANGE_MPEG;
  context.framerate = {30, 1};  // Only a guide for the rate control.
  context.gop_size = 30;
  context.thread_count = 0;
  context.flags |= AV_CODEC_FLAG_GLOBAL_HEADER;
  if (context.codec_id == AV_CODEC_ID_MPEG4) encoder.keep_quality();
  Dictionary settings;
  settings.set("preset", "superfast");
  settings.set("tune", "zerolatency");  // No frames are held back, so closing is quick.
  settings.set("movflags", "frag_keyframe+empty_moov+default_base_moof");
  encoder.check(avcodec_open2(&context, nullptr, settings.address()));

  const std::string url = "file:" + path;
  AVFormatContext* file = nullptr;
  encoder.check(avformat_alloc_output_context2(&file, nullptr, nullptr, url.c_str()));
  state_->file.reset(file);
  AVStream* stream = avformat_new_stream(file, nullptr);
  if (!stream) throw std::bad_alloc();
  stream->time_base = kTimeBase;
  encoder.check(avcodec_parameters_from_context(stream->codecpar, &context));
  encoder.check(avio_open(&file->pb, url.c_str(), AVIO_FLAG_WRITE));
  encoder.check(avformat_write_header(file, settings.address()));
}

VideoWriter::~VideoWriter() = default;

void VideoWriter::write(RgbView frame, double time) {
  // Stamps must rise, by a millisecond for Matroska.
  const int64_t earliest = state_->last_stamp < 0 ? 0 : state_->last_stamp + kTimeBase.den / 1000;
  const int64_t stamp = std::max<int64_t>(earliest, std::llround(time * kTimeBase.den));
  if (state_->last_stamp >= 0) state_->last_step = stamp - state_->last_stamp;
  state_->last_stamp = stamp;
  state_->encoder.send(frame, stamp);
  state_->write_packets();
}

void VideoWriter::close() {
  const Encoder& encoder = state_->encoder;
  encoder.check(avcodec_send_frame(encoder.context.get(), nullptr));
  state_->write_packets();
  encoder.check(av_write_trailer(state_->file.get()));
  encoder.check(avio_closep(&state_->file->pb));
}

}  // namespace darter::media
