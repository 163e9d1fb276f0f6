#include "media/video/decoder.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>
#include <utility>

#include "base/format.h"
#include "media/pixels.h"
#include "media/track.h"

namespace darter::media {
namespace {

// These codecs are specified to the bit, so NVDEC and the CPU give the same frames.
bool suits_nvdec(const AVCodecParameters& video) {
  if (video.codec_id == AV_CODEC_ID_HEVC || video.codec_id == AV_CODEC_ID_VP9) return true;
  // Where the refusal can be foreseen, the CPU decoder starts with all its threads.
  return video.codec_id == AV_CODEC_ID_H264 &&
         (video.format == AV_PIX_FMT_NONE || video.format == AV_PIX_FMT_YUV420P ||
          video.format == AV_PIX_FMT_YUVJ420P);
}

// FFmpeg asks again without CUDA in the list when NVDEC refuses a stream.
AVPixelFormat choose_format(AVCodecContext* context, const AVPixelFormat* formats) {
  // At an odd size, the frames that come through NVDEC differ from the CPU's.
  const bool even = context->width % 2 == 0 && context->height % 2 == 0;
  AVPixelFormat on_host = AV_PIX_FMT_NONE;
  for (const AVPixelFormat* format = formats; *format != AV_PIX_FMT_NONE; ++format) {
    if (*format == AV_PIX_FMT_CUDA && even) return *format;
    if (!(av_pix_fmt_desc_get(*format)->flags & AV_PIX_FMT_FLAG_HWACCEL)) on_host = *format;
  }
  return on_host;
}

bool stays_on_device(const DecoderOptions& options) {
  return !options.host_frames && !options.rendering.auto_range;
}

bool decodes_in_place(const AVCodecContext& context) {
  return context.codec->capabilities & AV_CODEC_CAP_DR1;
}

struct DecoderPool {
  BufferPool pool;
  uint64_t user = BufferPool::new_user();
};

// Lets the decoder write straight into pinned memory. Its threads call this.
int get_pooled_buffer(AVCodecContext* context, AVFrame* frame, int flags) {
  if (!decodes_in_place(*context) || !is_picture_format(static_cast<AVPixelFormat>(frame->format))) {
    return avcodec_default_get_buffer2(context, frame, flags);
  }
  int width = frame->width, height = frame->height;
  int row_alignments[AV_NUM_DATA_POINTERS];
  avcodec_align_dimensions2(context, &width, &height, row_alignments);
  try {
    const auto& [pool, user] = *static_cast<const DecoderPool*>(context->opaque);
    allocate_planes(*frame, width, height, pool, user);
    return 0;
  } catch (const std::exception&) {
    return AVERROR(ENOMEM);
  }
}

std::span<const uint8_t> headers_of(const AVCodecParameters& video) {
  return {video.extradata, static_cast<size_t>(video.extradata_size)};
}

// Whether nothing that the context has learnt from its stream could show in the frames of another.
bool is_alike(const AVCodecContext& context, const AVCodecParameters& video) {
  return context.codec_id == video.codec_id && context.width == video.width &&
         context.height == video.height && context.colorspace == video.color_space &&
         context.color_range == video.color_range && context.color_trc == video.color_trc &&
         context.color_primaries == video.color_primaries;
}

// The matrix takes a stored (x, y) to (a x + c y, b x + d y). It is rounded to a quarter turn.
void orient(Picture& picture, const DisplayMatrix& matrix) {
  const int64_t a = matrix[0], b = matrix[1], c = matrix[3], d = matrix[4];
  picture.transpose = std::abs(b) > std::abs(a);
  picture.flip_x = (picture.transpose ? b : a) < 0;
  picture.flip_y = (picture.transpose ? c : d) < 0;
}

}  // namespace

struct VideoDecoder::State {
  std::shared_ptr<const Track> track;
  DecoderPool blocks;
  DecoderOptions options;
  Owned<AVCodecContext> context;
  Owned<SwsContext> converter;
  std::optional<DisplayMatrix> display_matrix = track->display_matrix;
  int64_t start = track->start;
  std::optional<double> last_time;
  Clock::time_point arrived;
  bool uses_nvdec = false;
  std::string damage;
  int packets_since_sound_frame = 0;
  bool owes_headers = false;  // Another track may have replaced this one's in its packets.

  void note_damage(int status) {
    if (status == AVERROR(ENOMEM)) fail("there is no memory for a frame ({})", explain(status));
    const std::string reason = explain(status);
    if (damage.empty()) damage = reason;
  }

  double time_of(const AVFrame& frame) {
    const int64_t stamp = frame.best_effort_timestamp;
    if (stamp != AV_NOPTS_VALUE) {
      if (start == AV_NOPTS_VALUE) start = stamp;
      const double ticks = static_cast<double>(stamp) - static_cast<double>(start);
      return ticks * track->time_base.num / track->time_base.den;
    }
    // A bare bitstream has no timestamps, and at most a rate.
    constexpr AVRational kUsualRate{25, 1};
    const AVRational rate = context->framerate.num > 0  ? context->framerate
                            : track->frame_rate.num > 0 ? track->frame_rate
                                                        : kUsualRate;
    return last_time ? *last_time + 1 / av_q2d(rate) : 0;
  }

  Frame to_frame(Owned<AVFrame> decoded) {
    uses_nvdec = decoded->hw_frames_ctx != nullptr;
    if (options.nvdec_only && !uses_nvdec) {
      fail("NVDEC cannot decode {} of {}x{} pixels in {}; use --decoder auto",
           avcodec_get_name(context->codec_id), decoded->width, decoded->height,
           av_get_pix_fmt_name(sample_format(*decoded)));
    }
    if (decoded->decode_error_flags || (decoded->flags & AV_FRAME_FLAG_CORRUPT)) {
      note_damage(AVERROR_INVALIDDATA);
    } else {
      packets_since_sound_frame = 0;
    }
    // A bitstream states its orientation once, for all the frames that follow.
    if (const AVFrameSideData* side = av_frame_get_side_data(decoded.get(), AV_FRAME_DATA_DISPLAYMATRIX)) {
      std::memcpy(display_matrix.emplace().data(), side->data, sizeof(DisplayMatrix));
    }
    last_time = time_of(*decoded);

    const AVRational aspect =
        track->pixel_aspect.num > 0 ? track->pixel_aspect : decoded->sample_aspect_ratio;
    const int64_t stamp = decoded->pts;
#ifdef AV_FRAME_FLAG_KEY
    const bool key = decoded->flags & AV_FRAME_FLAG_KEY;
#else
    const bool key = decoded->key_frame;
#endif
    Frame frame = take_pixels(std::move(decoded));
    frame.stamp = stamp;
    frame.key = key;
    frame.time = *last_time;
    frame.arrived = arrived;
    if (display_matrix) orient(frame.picture, *display_matrix);
    set_display_size(frame.picture, aspect.num > 0 && aspect.den > 0 ? av_q2d(aspect) : 1);
    apply_range(frame.picture, options.rendering);
    return frame;
  }

  Frame take_pixels(Owned<AVFrame> decoded) {
    if (options.rendering.background && has_alpha(*decoded))
      return render(to_raster(*decoded, converter), options.rendering, blocks.pool);
    const bool usable =
        uses_nvdec ? stays_on_device(options) : decodes_in_place(*context) && is_single_block(*decoded);
    if (!usable) decoded = repack(*decoded, blocks.pool, converter);
    const bool is_copied = decoded->hw_frames_ctx && options.device_pool;
    if (is_copied) decoded = copy_on_device(*decoded, *options.device_pool);
    Frame frame{.picture = describe(*decoded), .device_bytes = is_copied ? decoded->buf[0]->size : 0};
    if (!decoded->hw_frames_ctx) frame.host_block = {decoded->buf[0]->data, decoded->buf[0]->size};
    frame.owner = std::move(decoded);
    return frame;
  }
};

bool tries_nvdec(const Track& track, const DecoderOptions& options) {
  return options.nvdec && suits_nvdec(*track.parameters);
}

Packet hidden_copy(const Packet& keyframe) {
  Owned<AVPacket> hidden = own(av_packet_clone(keyframe.data.get()));
  hidden->flags |= AV_PKT_FLAG_DISCARD;
  return {std::move(hidden)};
}

VideoDecoder::VideoDecoder(std::shared_ptr<const Track> track, const BufferPool& pool,
                           const DecoderOptions& options)
    : state_(new State{std::move(track), {pool}, options}) {
  start_ffmpeg();
  take_logged_error();
  const AVCodecParameters& video = *state_->track->parameters;
  if (video.width > 0 && video.height > 0) check_size(video.width, video.height);
  const AVCodec* codec = avcodec_find_decoder(video.codec_id);
  if (!codec) fail("this build has no decoder for {}; convert it to H.264", avcodec_get_name(video.codec_id));

  state_->context = own(avcodec_alloc_context3(codec));
  AVCodecContext& context = *state_->context;
  if (avcodec_parameters_to_context(&context, &video) < 0) throw std::bad_alloc();
  context.pkt_timebase = state_->track->time_base;
  context.max_pixels = PixelLimit::current();
  context.opaque = &state_->blocks;
  context.get_buffer2 = get_pooled_buffer;
#if LIBAVCODEC_VERSION_MAJOR < 60
  // Or the decoder's threads would take turns to allocate. FFmpeg 6 assumes it.
  AV_NOWARN_DEPRECATED(context.thread_safe_callbacks = 1;)
#endif
  context.flags |= AV_CODEC_FLAG_UNALIGNED;  // Or a crop at the left edge is rounded away.
  context.thread_count = options.threads;
  Dictionary settings;
  if (options.low_delay) {
    context.thread_type = FF_THREAD_SLICE;
    settings.set("max_frame_delay", 1);  // dav1d has threads of its own.
  }
  if (tries_nvdec(*state_->track, options)) {
    context.hw_device_ctx = own(av_buffer_ref(options.nvdec.get())).release();
    context.get_format = choose_format;
    context.extra_hw_frames = stays_on_device(options) && !options.device_pool ? kNvdecFramesHeld : 1;
    context.thread_count = 1;
#ifdef AV_HWACCEL_FLAG_UNSAFE_OUTPUT
    context.hwaccel_flags |= AV_HWACCEL_FLAG_UNSAFE_OUTPUT;  // FFmpeg 6 and later would copy each frame.
#endif
  }
  if (const int status = avcodec_open2(&context, codec, settings.address()); status < 0) {
    fail("cannot start the {} decoder: {}", codec->name, explain(status));
  }
}

VideoDecoder::VideoDecoder(VideoDecoder&&) noexcept = default;
VideoDecoder& VideoDecoder::operator=(VideoDecoder&&) noexcept = default;
VideoDecoder::~VideoDecoder() = default;

void VideoDecoder::warm_up(const Packet& keyframe) {
  send(hidden_copy(keyframe));
  while (receive()) {
  }
}

void VideoDecoder::take_over_from(const VideoDecoder& other) {
  state_->display_matrix = other.state_->display_matrix;
  state_->start = other.state_->start;
  state_->last_time = other.state_->last_time;
}

bool VideoDecoder::can_be_spared() const {
  return state_->uses_nvdec && state_->options.device_pool && state_->damage.empty();
}

bool VideoDecoder::turn_to(const std::shared_ptr<const Track>& track) {
  const AVCodecParameters &before = *state_->track->parameters, &video = *track->parameters;
  if (!is_alike(*state_->context, video) || before.format != video.format ||
      av_cmp_q(before.sample_aspect_ratio, video.sample_aspect_ratio) != 0 ||
      !std::ranges::equal(headers_of(before), headers_of(video)) || !track->has_timestamps) {
    return false;
  }
  state_->track = track;
  state_->context->pkt_timebase = track->time_base;
  state_->display_matrix = track->display_matrix;
  state_->start = track->start;
  state_->last_time.reset();
  state_->owes_headers = video.extradata_size > 0;
  return true;
}

void VideoDecoder::send(const Packet& packet) {
  state_->arrived = packet.data ? packet.arrived : Clock::now();
  ++state_->packets_since_sound_frame;
  // In HEVC, a frame that is no reference within its temporal layer may still be one for a higher layer.
  const bool may_skip = packet.unwanted && state_->context->codec_id == AV_CODEC_ID_H264;
  state_->context->skip_frame = may_skip ? AVDISCARD_NONREF : AVDISCARD_DEFAULT;
  Owned<AVPacket> with_headers;
  if (packet.data && std::exchange(state_->owes_headers, false)) {
    const std::span<const uint8_t> headers = headers_of(*state_->track->parameters);
    with_headers = own(av_packet_clone(packet.data.get()));
    uint8_t* const side =
        av_packet_new_side_data(with_headers.get(), AV_PKT_DATA_NEW_EXTRADATA, headers.size());
    if (!side) throw std::bad_alloc();
    std::ranges::copy(headers, side);
  }
  const int status =
      avcodec_send_packet(state_->context.get(), with_headers ? with_headers.get() : packet.data.get());
  if (status < 0) state_->note_damage(status);
}

std::optional<Frame> VideoDecoder::receive() {
  // Each error stands for one packet that a thread gave up, with good frames behind it.
  constexpr int kMostErrors = 64;
  Owned<AVFrame> decoded = own(av_frame_alloc());
  for (int errors = 0; errors < kMostErrors; ++errors) {
    const int status = avcodec_receive_frame(state_->context.get(), decoded.get());
    if (status >= 0) return state_->to_frame(std::move(decoded));
    if (status == AVERROR(EAGAIN) || status == AVERROR_EOF) break;
    state_->note_damage(status);
  }
  take_logged_error();  // What was only logged did no harm, and must not be blamed on the container.
  return std::nullopt;
}

void VideoDecoder::restart() { avcodec_flush_buffers(state_->context.get()); }

Frame to_host(const Frame& frame, const BufferPool& pool) {
  Owned<SwsContext> converter;
  Owned<AVFrame> copy = repack(*static_cast<const AVFrame*>(frame.owner.get()), pool, converter);
  Frame result = frame;
  std::copy_n(copy->data, 3, result.picture.planes);
  std::copy_n(copy->linesize, 3, result.picture.pitches);
  result.host_block = {copy->buf[0]->data, copy->buf[0]->size};
  result.owner = std::move(copy);
  return result;
}

const std::shared_ptr<const Track>& VideoDecoder::track() const { return state_->track; }
int VideoDecoder::most_frames_held() const { return state_->context->has_b_frames; }
bool VideoDecoder::has_timestamps() const { return state_->track->has_timestamps; }
bool VideoDecoder::uses_nvdec() const { return state_->uses_nvdec; }
const std::string& VideoDecoder::damage() const { return state_->damage; }
void VideoDecoder::forget_damage() { state_->damage.clear(); }
int VideoDecoder::packets_since_sound_frame() const { return state_->packets_since_sound_frame; }

}  // namespace darter::media
