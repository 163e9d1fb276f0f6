#include "media/sources/input.h"

#include <algorithm>
#include <cstring>
#include <thread>
#include <vector>

#include "base/format.h"
#include "media/sources/pipe_reader.h"
#include "media/sources/webcam.h"
#include "media/track.h"

namespace darter::media {
namespace {

using Kind = Location::Kind;

// All that a network source, or a playlist that it serves, may open. "file" must never be among them.
constexpr const char* kNetworkProtocols = "http,https,httpproxy,tls,tcp,udp,rtp,srtp,rtmp,rtmps,srt,crypto";

// A live playlist is silent from one segment to the next.
constexpr Seconds kLongestSegment{20};

struct CloseInput {
  void operator()(AVFormatContext* context) const { avformat_close_input(&context); }
};

bool is_video(const AVStream& stream) {
  // FFmpeg offers to render text files as videos of a terminal.
  const AVCodecID codec = stream.codecpar->codec_id;
  const bool is_text = codec == AV_CODEC_ID_ANSI || codec == AV_CODEC_ID_BINTEXT || codec == AV_CODEC_ID_IDF;
  return stream.codecpar->codec_type == AVMEDIA_TYPE_VIDEO && !is_text &&
         !(stream.disposition & AV_DISPOSITION_ATTACHED_PIC);
}

// The default video, and among equals the largest.
AVStream* best_video(const AVFormatContext& context) {
  const auto rank = [](const AVStream* stream) {
    return std::pair(stream->disposition & AV_DISPOSITION_DEFAULT,
                     int64_t{stream->codecpar->width} * stream->codecpar->height);
  };
  AVStream* best = nullptr;
  for (AVStream* stream : std::span(context.streams, context.nb_streams)) {
    if (is_video(*stream) && (!best || rank(stream) > rank(best))) best = stream;
  }
  return best;
}

std::optional<DisplayMatrix> display_matrix_of(const AVStream& stream) {
#if LIBAVCODEC_VERSION_INT >= AV_VERSION_INT(60, 31, 100)
  const AVPacketSideData* side = av_packet_side_data_get(
      stream.codecpar->coded_side_data, stream.codecpar->nb_coded_side_data, AV_PKT_DATA_DISPLAYMATRIX);
  const uint8_t* data = side ? side->data : nullptr;
#else
  const uint8_t* data = av_stream_get_side_data(&stream, AV_PKT_DATA_DISPLAYMATRIX, nullptr);
#endif
  if (!data) return std::nullopt;
  DisplayMatrix matrix;
  std::memcpy(matrix.data(), data, sizeof matrix);
  return matrix;
}

}  // namespace

class Input::Demuxer {
 public:
  Demuxer(Location location, Seconds timeout, const std::atomic<bool>& cancelled)
      : location_(std::move(location)), timeout_(timeout), cancelled_(cancelled) {
    start_ffmpeg();
    take_logged_error();
    open();
    playlist_ = std::string_view(context_->iformat->name) == "hls";
    if (playlist_) timeout_ += kLongestSegment;
    const bool ends = context_->duration > 0 || (!playlist_ && context_->pb && avio_size(context_->pb) > 0);
    live = location_.kind == Kind::stream || location_.kind == Kind::camera ||
           (location_.kind == Kind::http && !ends);
    // Probing holds frames back for seconds. The decoder learns all that it needs from the frames themselves.
    const bool probed = !live && location_.kind != Kind::pipe;
    if (probed) probe();
    choose(best_video(*context_));
    if (!stream_ && (probed || !(context_->ctx_flags & AVFMTCTX_NOHEADER)))
      fail("it holds no video or image");
    if (!live && context_->duration > 0) duration = static_cast<double>(context_->duration) / AV_TIME_BASE;
    take_logged_error();
  }

  std::optional<Packet> read() {
    restart_timeout();
    Owned<AVPacket> packet = own(av_packet_alloc());
    for (;; av_packet_unref(packet.get())) {
      const int status = av_read_frame(context_.get(), packet.get());
      if (interrupted(this)) fail("{}", reason(AVERROR_EXIT));
      if (status == AVERROR(EAGAIN)) {
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
        continue;
      }
      note_damage(status, *packet);
      if (status == AVERROR_EOF || status == AVERROR_INVALIDDATA) return std::nullopt;
      if (status < 0) fail("{}", reason(status));
      if (!stream_) choose(best_video(*context_));
      if (stream_ && packet->stream_index == stream_->index && packet->size > 0) break;
    }
    if (live && playlist_) pace(*packet);
    if (!track_ || track_->parameters->codec_id != stream_->codecpar->codec_id) track_ = describe_track();
    const size_t bytes = packet->size;
    const bool key = packet->flags & AV_PKT_FLAG_KEY;
    return Packet{std::move(packet), track_, bytes, key, Clock::now()};
  }

  bool live = false;
  double duration = 0;
  std::string damage;

 private:
  static int interrupted(void* opaque) {
    const auto& self = *static_cast<Demuxer*>(opaque);
    return self.cancelled_ || Clock::now() > self.deadline_;
  }

  void restart_timeout() {
    if (location_.on_network() || location_.kind == Kind::camera) deadline_ = after(Clock::now(), timeout_);
  }

  std::string reason(int status) const {
    if (Clock::now() > deadline_) return text("no video came for {:g} s", timeout_.count());
    return location_.on_network() ? status_text(status) : explain(status);
  }

  void open() {
    Dictionary options;
    std::string url = location_.address;
    const AVInputFormat* format = nullptr;
    if (location_.on_network()) {
      options.set("protocol_whitelist", kNetworkProtocols);
      options.set("rw_timeout", static_cast<int64_t>(timeout_.count() * AV_TIME_BASE));
      options.set("rtsp_flags", "prefer_tcp");
      options.set("allowed_media_types", "video");
      options.set("live_start_index", -1);
      options.set("overrun_nonfatal", 1);
    } else if (location_.kind == Kind::camera) {
      format = av_find_input_format("v4l2");
      // FFmpeg would switch to raw frames, of which USB carries only a few a second at a large size.
      if (const char* codec = webcam_codec(location_.address)) options.set("input_format", codec);
    } else if (location_.kind == Kind::pipe) {
      pipe_.emplace(location_.address, cancelled_);
      url.clear();
      options.set("protocol_whitelist", "none");
    } else {
      // So that neither ':' nor '%' in a name means anything.
      url = "file:" + url;
      options.set("pattern_type", "none");
    }

    AVFormatContext* context = avformat_alloc_context();
    if (!context) throw std::bad_alloc();
    context->interrupt_callback = {interrupted, this};
    if (pipe_) context->pb = pipe_->io();
    if (location_.kind == Kind::camera) context->flags |= AVFMT_FLAG_NONBLOCK;
    restart_timeout();
    const int status = avformat_open_input(&context, url.c_str(), format, options.address());
    if (status == AVERROR_INVALIDDATA || status == AVERROR_EOF) {
      fail("it is no image or video that can be read ({})", reason(status));
    }
    if (status < 0) fail("{}", reason(status));
    context_.reset(context);
  }

  void probe() {
    std::vector<AVDictionary*> options(context_->nb_streams);
    for (AVDictionary*& entries : options) av_dict_set_int(&entries, "max_pixels", kMaxPixels, 0);
    restart_timeout();
    // What cannot be probed may still be decoded, and the decoder's complaint is the better one.
    avformat_find_stream_info(context_.get(), options.empty() ? nullptr : options.data());
    for (AVDictionary*& entries : options) av_dict_free(&entries);
  }

  void choose(AVStream* video) {
    stream_ = video;
    if (!video) return;
    for (AVStream* stream : std::span(context_->streams, context_->nb_streams)) {
      if (stream != video) stream->discard = AVDISCARD_ALL;
    }
  }

  std::shared_ptr<const Track> describe_track() const {
    auto track = std::make_shared<Track>();
    if (avcodec_parameters_copy(track->parameters.get(), stream_->codecpar) < 0) throw std::bad_alloc();
    track->time_base = stream_->time_base;
    track->start = live ? AV_NOPTS_VALUE : stream_->start_time;
    track->frame_rate = av_guess_frame_rate(context_.get(), stream_, nullptr);
    track->pixel_aspect = stream_->sample_aspect_ratio;
    track->display_matrix = display_matrix_of(*stream_);
    return track;
  }

  // Most demuxers end a truncated file as they do a whole one, and only log the difference.
  void note_damage(int status, const AVPacket& packet) {
    const std::string logged = take_logged_error();
    if (!damage.empty()) return;
    if (!location_.on_network()) damage = logged;
    const bool corrupt = status == AVERROR_INVALIDDATA || (packet.flags & AV_PKT_FLAG_CORRUPT);
    if (damage.empty() && corrupt) damage = "a packet is corrupt or cut short";
  }

  // A live playlist delivers seconds of frames at once, which would look like overload. They are let through
  // a little faster than they were filmed, so that a delay is made up for.
  void pace(const AVPacket& packet) {
    if (packet.dts == AV_NOPTS_VALUE) return;
    constexpr double kSpeed = 1.1;
    const double time = static_cast<double>(packet.dts) * av_q2d(stream_->time_base);
    const double step = std::clamp(time - paced_time_, 0.0, 0.5) / kSpeed;
    due_ = std::max(after(due_, Seconds(step)), Clock::now());
    paced_time_ = time;
    std::this_thread::sleep_until(due_);
  }

  Location location_;
  Seconds timeout_;
  const std::atomic<bool>& cancelled_;
  Clock::time_point deadline_ = Clock::time_point::max();
  std::optional<PipeReader> pipe_;
  std::unique_ptr<AVFormatContext, CloseInput> context_;
  AVStream* stream_ = nullptr;
  std::shared_ptr<const Track> track_;
  bool playlist_ = false;
  double paced_time_ = 0;
  Clock::time_point due_;
};

void check_protocol(const Location& location) {
  if (!location.on_network()) return;
  const std::string scheme = location.address.substr(0, location.address.find(':'));
  const bool allowed = text(",{},", kNetworkProtocols).find("," + scheme + ",") != std::string::npos;
  if (scheme == "rtsp" || scheme == "rtsps") return;  // FFmpeg has these as demuxers.
  if (!allowed || !avio_find_protocol_name(location.address.c_str())) {
    fail("the protocol '{}' is not supported; use rtsp, http, https, rtmp, tcp or udp", scheme);
  }
}

Input::Input(const Location& location, Seconds timeout, const std::atomic<bool>& cancelled)
    : demuxer_(std::make_unique<Demuxer>(location, timeout, cancelled)) {}
Input::~Input() = default;

bool Input::live() const { return demuxer_->live; }
double Input::duration() const { return demuxer_->duration; }
std::optional<Packet> Input::read() { return demuxer_->read(); }
const std::string& Input::damage() const { return demuxer_->damage; }

}  // namespace darter::media
