#include "media/sources/connection.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <optional>

#include "base/format.h"
#include "media/sources/pipe_reader.h"
#include "media/stills/format.h"

extern "C" {
#include <libavutil/opt.h>
}

namespace darter::media {
namespace {

using Kind = Location::Kind;

// All that a network source, or a playlist that it serves, may open. "file" must never be among them.
constexpr const char* kNetworkProtocols = "http,https,httpproxy,tls,tcp,udp,rtp,srtp,rtmp,rtmps,srt,crypto";

constexpr size_t kLargestPicture = size_t{1} << 31;
constexpr int kBufferBytes = 1 << 16;

}  // namespace

struct Connection::Readers {
  std::optional<PipeReader> local;
  AVIOContext* network = nullptr;
  AVIOContext* replay = nullptr;

  AVIOContext* source() const { return local ? local->io() : network; }

  ~Readers() {
    if (replay) av_free(replay->buffer);
    avio_context_free(&replay);
    avio_closep(&network);
  }
};

void check_protocol(const Location& location, const Access& access) {
  if (!location.on_network()) return;
  const std::string scheme = location.address.substr(0, location.address.find(':'));
  const bool allowed = text(",{},", kNetworkProtocols).find("," + scheme + ",") != std::string::npos;
  if (scheme == "rtsps" && access.verify_tls) {
    const AVInputFormat* rtsp = av_find_input_format("rtsp");
    const AVClass* options = rtsp ? rtsp->priv_class : nullptr;
    if (!options || !av_opt_find(&options, "tls_verify", nullptr, 0, AV_OPT_SEARCH_FAKE_OBJ)) {
      fail(
          "this FFmpeg cannot verify the certificate of an rtsps camera; leave out --tls-verify and "
          "--ca-file, or give the stream tls_verify: false");
    }
  }
  if (scheme == "rtsp" || scheme == "rtsps") return;  // FFmpeg has these as demuxers.
  if (!allowed || !avio_find_protocol_name(location.address.c_str())) {
    fail("the protocol '{}' is not supported; use rtsp, http, https, rtmp, tcp or udp", scheme);
  }
}

std::string_view read_photo(const Location& location, std::string& buffer) {
  constexpr off_t kLargestPhoto = 32 << 20;
  if (location.kind != Kind::file || !names_a_picture(location.address)) return {};
  const int file = ::open(location.address.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return {};
  struct stat status {};
  bool is_read = fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_size <= kLargestPhoto;
  const auto size = static_cast<size_t>(status.st_size);
  if (is_read && buffer.size() <= size) buffer.resize(size + 1);
  is_read = is_read && read(file, buffer.data(), size + 1) == size;
  close(file);
  const std::string_view bytes(buffer.data(), is_read ? size : 0);
  return still_format(bytes) ? bytes : "";
}

Connection::Connection(Location location, Access access)
    : location_(std::move(location)), access_(std::move(access)), readers_(std::make_unique<Readers>()) {
  start_ffmpeg();
  take_logged_error();
  open();
  try {
    if (readers_->source()) identify();
  } catch (const Error& error) {
    if (states_its_size()) throw BrokenDownload(error.what());
    throw;
  }
  // Some formats need the file's name, or open files beside it.
  if (location_.kind == Kind::file && !demuxer_) readers_->local.reset();
}

Connection::Connection(std::string_view bytes)
    : location_{Kind::memory}, readers_(std::make_unique<Readers>()), head_(bytes) {
  // FFmpeg's probe knows a PNM only by a line break after its first word. One demuxer reads every kind.
  if (still_format(bytes) == StillFormat::pnm) demuxer_ = "ppm_pipe";
  start_ffmpeg();
  take_logged_error();
}

Connection::~Connection() = default;

void Connection::open() {
  if (location_.kind == Kind::file || location_.kind == Kind::pipe) {
    readers_->local.emplace(location_.address, access_.cancelled);
  } else if (location_.is_web() || location_.address.starts_with("tcp:")) {
    Dictionary options;
    add_network_options(options.address());
    const AVIOInterruptCB interrupt{is_interrupted, this};
    restart_timeout();
    const int status = avio_open2(&readers_->network, location_.address.c_str(), AVIO_FLAG_READ, &interrupt,
                                  options.address());
    if (status < 0) fail_with(status);
  }
}

void Connection::identify() {
  read_up_to(signature_bytes(head_));
  read_up_to(signature_bytes(head_));
  const std::optional<StillFormat> format = still_format(head_);
  if (!format) return;

  // Some phones append a second JPEG to a photo without saying so.
  const bool named_a_photo = location_.kind == Kind::file && names_a_picture(location_.address);
  for (bool may_repeat = !named_a_photo; may_repeat;) {
    const std::optional<size_t> length = length_in_sequence(*format, head_);
    if (!length) {
      may_repeat = read_up_to(head_.size() + 1);
      continue;
    }
    // Cameras pad their frames to a round size, or end each with a line break.
    size_t next = *length;
    while (read_up_to(next + 1) && (head_[next] == 0 || head_[next] == '\r' || head_[next] == '\n')) ++next;
    if (!read_up_to(next + signature_bytes({})) || still_format(head_.substr(next)) != format) break;
    demuxer_ = format == StillFormat::jpeg  ? "mjpeg"
               : format == StillFormat::png ? "png_pipe"
               : format == StillFormat::bmp ? "bmp_pipe"
                                            : "ppm_pipe";
    return;
  }
  read_up_to(SIZE_MAX);
  holds_picture_ = true;
}

bool Connection::read_up_to(size_t bytes) {
  while (bytes_read_.size() < bytes) {
    const size_t size = bytes_read_.size();
    if (size >= kLargestPicture) fail("the picture is beyond the limit of {} MiB", kLargestPicture >> 20);
    restart_timeout();
    bytes_read_.resize(size + kBufferBytes);
    const int count =
        avio_read_partial(readers_->source(), reinterpret_cast<uint8_t*>(&bytes_read_[size]), kBufferBytes);
    bytes_read_.resize(size + std::max(count, 0));
    head_ = bytes_read_;
    if (count == 0 || is_the_end(count)) return false;
    if (count < 0 && size > 0 && !is_interrupted(this))
      fail("it is cut short, at {} bytes ({})", size, reason(count));
    if (count < 0) fail_with(count);
  }
  return true;
}

// FFmpeg calls it an error when a server that stated no length hangs up, though HTTP ends such an answer so.
bool Connection::is_the_end(int status) const {
  return status == AVERROR_EOF ||
         (status == AVERROR(EIO) && location_.is_web() && avio_size(readers_->network) <= 0);
}

bool Connection::states_its_size() const {
  return location_.is_web() && avio_size(readers_->network) > 0 && !head_.starts_with("#EXTM3U");
}

AVIOContext* Connection::rewound() {
  AVIOContext* source = readers_->source();
  if (!source && location_.kind != Kind::memory) return nullptr;
  // A demuxer that has the source itself can seek in it, and ask for its size and its headers.
  const bool can_rewind =
      source && (source->seekable != 0 || source->buf_ptr - source->buffer == head_.size());
  if (can_rewind && avio_seek(source, 0, SEEK_SET) == 0) return source;

  auto* buffer = static_cast<uint8_t*>(av_malloc(kBufferBytes));
  if (buffer)
    readers_->replay =
        avio_alloc_context(buffer, kBufferBytes, 0, this, replay, nullptr, source ? nullptr : seek_in_head);
  if (!readers_->replay) {
    av_free(buffer);
    throw std::bad_alloc();
  }
  return readers_->replay;
}

int Connection::replay(void* connection, uint8_t* buffer, int size) {
  auto& self = *static_cast<Connection*>(connection);
  if (self.replayed_ < self.head_.size()) {
    const size_t count = self.head_.copy(reinterpret_cast<char*>(buffer), size, self.replayed_);
    self.replayed_ += count;
    return static_cast<int>(count);
  }
  const int count = self.readers_->source() ? avio_read_partial(self.readers_->source(), buffer, size) : 0;
  return count == 0 ? AVERROR_EOF : count;
}

int64_t Connection::seek_in_head(void* connection, int64_t offset, int whence) {
  auto& self = *static_cast<Connection*>(connection);
  if (whence == AVSEEK_SIZE) return std::ssize(self.head_);
  if ((whence & ~AVSEEK_FORCE) != SEEK_SET || offset < 0) return AVERROR(EINVAL);
  self.replayed_ = offset;
  return offset;
}

void Connection::add_network_options(AVDictionary** options) const {
  av_dict_set(options, "protocol_whitelist", kNetworkProtocols, 0);
  av_dict_set_int(options, "rw_timeout", static_cast<int64_t>(access_.timeout.count() * AV_TIME_BASE), 0);
  // Always stated, since the default differs between versions of FFmpeg.
  av_dict_set_int(options, "tls_verify", access_.verify_tls ? 1 : 0, 0);
  if (!access_.ca_file.empty()) av_dict_set(options, "ca_file", access_.ca_file.c_str(), 0);
}

int Connection::is_interrupted(void* connection) {
  const auto& self = *static_cast<Connection*>(connection);
  return (self.access_.cancelled && *self.access_.cancelled) || Clock::now() > self.deadline_;
}

void Connection::restart_timeout() {
  if (location_.on_network() || location_.kind == Kind::camera)
    deadline_ = after(Clock::now(), access_.timeout);
}

std::string Connection::reason(int status) const {
  if (Clock::now() > deadline_) return text("no video came for {:g} s", access_.timeout.count());
  if (!location_.on_network()) return explain(status);
  // The log may quote an address with its password, so it is only searched.
  const bool distrusted = access_.verify_tls && take_logged_error().find("ertificate") != std::string::npos;
  return distrusted ? "the server's TLS certificate is not trusted, or is for another host; see --ca-file"
                    : status_text(status);
}

void Connection::fail_with(int status) const {
  if (status == AVERROR_HTTP_UNAUTHORIZED || status == AVERROR_HTTP_FORBIDDEN)
    throw AccessDenied(reason(status));
  fail("{}", reason(status));
}

}  // namespace darter::media
