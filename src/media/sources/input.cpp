#include "media/sources/input.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "base/format.h"
#include "media/sources/webcam.h"
#include "media/track.h"

namespace darter::media {
namespace {

using Kind = Location::Kind;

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

// These formats hold bare pictures, to which FFmpeg gives times at a guessed rate.
bool has_timestamps(const AVInputFormat& format) {
  const std::string_view name = format.name;
  return !(format.flags & AVFMT_NOTIMESTAMPS) && !name.ends_with("jpeg") && !name.ends_with("pipe");
}

bool has_only_keyframes(AVCodecID codec) {
  const AVCodecDescriptor* descriptor = avcodec_descriptor_get(codec);
  return codec == AV_CODEC_ID_PNG || (descriptor && (descriptor->props & AV_CODEC_PROP_INTRA_ONLY));
}

}  // namespace

class Input::Demuxer {
 public:
  explicit Demuxer(std::unique_ptr<Connection> connection) : connection_(std::move(connection)) {
    open();
    playlist_ = std::string_view(context_->iformat->name) == "hls";
    if (playlist_) connection_->extend_timeout(kLongestSegment);
    const bool ends = context_->duration > 0 || (!playlist_ && context_->pb && avio_size(context_->pb) > 0);
    live = location_.kind == Kind::stream || location_.kind == Kind::camera || (location_.is_web() && !ends);
    // Probing holds frames back for seconds. The decoder learns all that it needs from the frames themselves.
    // But only probing gives the sizes of a playlist's variants, and their first segments are there already.
    const bool probed = (!live && location_.kind != Kind::pipe && location_.kind != Kind::memory) ||
                        (playlist_ && context_->nb_programs > 1);
    if (probed) probe();
    choose(best_video(*context_));
    if (!stream_ && (probed || !(context_->ctx_flags & AVFMTCTX_NOHEADER)))
      fail("it holds no video or image");
    if (!live && context_->duration > 0) duration = static_cast<double>(context_->duration) / AV_TIME_BASE;
    lost_before_choosing_ = context_->nb_programs > 1 ? lost_parts_.size() : 0;
    take_logged_error();
    if (live && location_.kind == Kind::download && !playlist_) live = comes_at_its_own_pace();
  }

  std::optional<Packet> read() {
    if (read_ahead_.empty()) return demux();
    Packet packet = std::move(read_ahead_.front());
    read_ahead_.pop_front();
    return packet;
  }

  bool live = false;
  double duration = 0;
  std::string damage;

 private:
  std::optional<Packet> demux() {
    connection_->restart_timeout();
    Owned<AVPacket> packet = own(av_packet_alloc());
    for (;; av_packet_unref(packet.get())) {
      const int status = av_read_frame(context_.get(), packet.get());
      if (Connection::is_interrupted(connection_.get())) connection_->fail_with(AVERROR_EXIT);
      if (status == AVERROR(EAGAIN)) {
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
        continue;
      }
      note_damage(status, *packet);
      if (connection_->is_the_end(status) || status == AVERROR_INVALIDDATA) {
        if (!live) require_every_part();
        return std::nullopt;
      }
      if (status < 0) connection_->fail_with(status);
      if (!stream_) choose(best_video(*context_));
      if (stream_ && packet->stream_index == stream_->index && packet->size > 0) break;
    }
    if (packet->dts != AV_NOPTS_VALUE) {
      const double time = static_cast<double>(packet->dts) * av_q2d(stream_->time_base);
      if (!first_time_) first_time_ = time;
      seconds_read_ = time - *first_time_;
    }
    if (live && playlist_) pace(*packet);
    if (!track_ || track_->parameters->codec_id != stream_->codecpar->codec_id) track_ = describe_track();
    const size_t bytes = packet->size;
    const bool key = (packet->flags & AV_PKT_FLAG_KEY) || has_only_keyframes(stream_->codecpar->codec_id);
    return Packet{std::move(packet), track_, bytes, key, Clock::now()};
  }

  // For an answer that has a file's name but states no end. A camera cannot send its frames much faster than
  // it films them, apart from the few seconds that it keeps for new viewers.
  bool comes_at_its_own_pace() {
    constexpr Seconds kWatch{0.6};
    constexpr double kLongestBacklog = 15, kFastestCamera = 4;
    constexpr size_t kMostBytes = 64 << 20;
    const Clock::time_point start = Clock::now();
    for (size_t bytes = 0; Clock::now() - start < kWatch;) {
      std::optional<Packet> packet = demux();
      if (!packet)
        return kFastestCamera * Seconds(Clock::now() - start).count() > seconds_read_ &&
               read_ahead_.size() > 1;
      bytes += read_ahead_.emplace_back(std::move(*packet)).bytes;
      if (seconds_read_ > kLongestBacklog || bytes > kMostBytes) return false;
    }
    return true;
  }

  // FFmpeg skips the segments of a playlist that it cannot open. Those that it missed before a variant was
  // chosen may have been another's, so they count only if the video came out short.
  void require_every_part() const {
    constexpr double kShortestSegment = 0.4;
    const bool is_short = seconds_read_ < duration - kShortestSegment;
    if (lost_parts_.size() > (is_short ? 0 : lost_before_choosing_)) {
      fail("{} of the playlist's segments could not be read, so frames are missing", lost_parts_.size());
    }
  }

  // A demuxer opens further files through this, and would not pass the settings of TLS on.
  static int open_part(AVFormatContext* context, AVIOContext** io, const char* url, int flags,
                       AVDictionary** options) {
    auto& self = *static_cast<Demuxer*>(context->opaque);
    Dictionary none;
    if (!options) options = none.address();
    if (self.location_.on_network()) self.connection_->add_network_options(options);
    const int status = self.open_part_(context, io, url, flags, options);
    if (status < 0 && !self.live &&
        std::string_view(context->iformat ? context->iformat->name : "") == "hls") {
      self.lost_parts_.insert(url);
    } else {
      self.lost_parts_.erase(url);
    }
    return status;
  }

  void open() {
    Dictionary options;
    std::string url = location_.address;
    const AVInputFormat* format =
        connection_->demuxer() ? av_find_input_format(connection_->demuxer()) : nullptr;
    // Unless it is probed first, a demuxer of bare pictures takes the size of its first read from the file's.
    if (format && std::string_view(format->name).ends_with("_pipe")) options.set("frame_size", 4096);
    if (location_.on_network()) {
      connection_->add_network_options(options.address());
      options.set("rtsp_flags", "prefer_tcp");
      options.set("allowed_media_types", "video");
      options.set("live_start_index", -1);
      options.set("overrun_nonfatal", 1);
    } else if (location_.kind == Kind::camera) {
      format = av_find_input_format("v4l2");
      // FFmpeg would switch to raw frames, of which USB carries only a few a second at a large size.
      if (const char* codec = webcam_codec(location_.address)) options.set("input_format", codec);
    } else if (location_.kind == Kind::file) {
      // So that neither ':' nor '%' in a name means anything.
      url = "file:" + url;
      options.set("pattern_type", "none");
    } else {
      url.clear();
      options.set("protocol_whitelist", "none");
    }

    connection_->restart_timeout();
    AVIOContext* io = connection_->rewound();
    AVFormatContext* context = avformat_alloc_context();
    if (!context) throw std::bad_alloc();
    context->pb = io;
    context->interrupt_callback = {Connection::is_interrupted, connection_.get()};
    context->opaque = this;
    open_part_ = std::exchange(context->io_open, open_part);
    if (location_.kind == Kind::camera) context->flags |= AVFMT_FLAG_NONBLOCK;
    const int status = avformat_open_input(&context, url.c_str(), format, options.address());
    if (status == AVERROR_INVALIDDATA || status == AVERROR_EOF)
      fail("it is no image or video that can be read ({})", connection_->reason(status));
    if (status < 0) connection_->fail_with(status);
    context_.reset(context);
  }

  void probe() {
    std::vector<AVDictionary*> options(context_->nb_streams);
    for (AVDictionary*& entries : options) av_dict_set_int(&entries, "max_pixels", kMaxPixels, 0);
    connection_->restart_timeout();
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
    track->has_timestamps = has_timestamps(*context_->iformat);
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

  const std::unique_ptr<Connection> connection_;
  const Location& location_ = connection_->location();
  decltype(AVFormatContext::io_open) open_part_ = nullptr;
  std::set<std::string> lost_parts_;
  size_t lost_before_choosing_ = 0;
  std::deque<Packet> read_ahead_;
  std::optional<double> first_time_;
  double seconds_read_ = 0;
  std::unique_ptr<AVFormatContext, CloseInput> context_;
  AVStream* stream_ = nullptr;
  std::shared_ptr<const Track> track_;
  bool playlist_ = false;
  double paced_time_ = 0;
  Clock::time_point due_;
};

Input::Input(std::unique_ptr<Connection> connection)
    : demuxer_(std::make_unique<Demuxer>(std::move(connection))) {}
Input::~Input() = default;

bool Input::live() const { return demuxer_->live; }
double Input::duration() const { return demuxer_->duration; }
std::optional<Packet> Input::read() { return demuxer_->read(); }
const std::string& Input::damage() const { return demuxer_->damage; }

}  // namespace darter::media
