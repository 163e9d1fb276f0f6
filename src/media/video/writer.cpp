#include "media/video/writer.h"

#include <algorithm>
#include <cmath>

#include "base/file.h"
#include "base/format.h"
#include "media/ffmpeg.h"
#include "media/sources/location.h"

namespace darter::media {
namespace {

// Divides into frames at 24, 25, 29.97, 30 and 60 a second.
constexpr AVRational kTimeBase{1, 30000};

struct CloseOutput {
  void operator()(AVFormatContext* context) const {
    avio_closep(&context->pb);
    avformat_free_context(context);
  }
};

}  // namespace

bool is_image_output(const std::string& path) {
  const std::string extension = extension_of(path);
  return extension == "jpg" || extension == "jpeg" || extension == "png";
}

bool is_video_output(const std::string& path) {
  const std::string extension = extension_of(path);
  return extension == "mp4" || extension == "mov" || extension == "mkv";
}

void write_image(const std::string& path, RgbView image) {
  write_file(path, {encode_image(image, extension_of(path) == "png")});
}

struct VideoWriter::State {
  std::string path;
  std::unique_ptr<AVFormatContext, CloseOutput> file;
  int64_t last_stamp = -1;
  int64_t last_step = kTimeBase.den / 25;

  void check(int status) const {
    if (status < 0) fail("cannot write {}: {}", path, status_text(status));
  }
};

VideoWriter::VideoWriter(const std::string& path, const VideoEncoder& encoder) : state_(new State{path}) {
  start_ffmpeg();
  const std::string url = "file:" + path;
  AVFormatContext* file = nullptr;
  state_->check(avformat_alloc_output_context2(&file, nullptr, nullptr, url.c_str()));
  state_->file.reset(file);
  AVStream* stream = avformat_new_stream(file, nullptr);
  if (!stream) throw std::bad_alloc();
  stream->time_base = kTimeBase;
  encoder.describe(*stream->codecpar);
  Dictionary settings;
  settings.set("movflags", "frag_keyframe+empty_moov+default_base_moof");
  state_->check(avio_open(&file->pb, url.c_str(), AVIO_FLAG_WRITE));
  state_->check(avformat_write_header(file, settings.address()));
}

VideoWriter::~VideoWriter() = default;

void VideoWriter::write(const CodedFrame& frame, double time) {
  // Stamps must rise, by a millisecond for Matroska.
  const int64_t earliest = state_->last_stamp < 0 ? 0 : state_->last_stamp + kTimeBase.den / 1000;
  const int64_t stamp = std::max<int64_t>(earliest, std::llround(time * kTimeBase.den));
  if (state_->last_stamp >= 0) state_->last_step = stamp - state_->last_stamp;
  state_->last_stamp = stamp;

  const Owned<AVPacket> packet = own(av_packet_alloc());
  state_->check(av_new_packet(packet.get(), static_cast<int>(frame.bytes.size())));
  std::ranges::copy(frame.bytes, packet->data);
  packet->flags = frame.key ? AV_PKT_FLAG_KEY : 0;
  packet->pts = packet->dts = stamp;
  packet->duration = state_->last_step;  // Only the last frame's is not implied by the next.
  av_packet_rescale_ts(packet.get(), kTimeBase, state_->file->streams[0]->time_base);
  state_->check(av_write_frame(state_->file.get(), packet.get()));
}

void VideoWriter::close() {
  state_->check(av_write_trailer(state_->file.get()));
  state_->check(avio_closep(&state_->file->pb));
}

}  // namespace darter::media
