#include "media/video/coding.h"

#include <algorithm>
#include <utility>

#include "media/track.h"

namespace darter::media {
namespace {

// Whether an H.264 SEI unit promises exact frames from this one on (ITU-T H.264, D.1.8).
bool has_recovery_point(std::span<const uint8_t> messages) {
  constexpr size_t kRecoveryPoint = 6;
  constexpr uint8_t kAtOnceAndExact = 0xc0;
  size_t at = 0;
  const auto number = [&] {
    size_t sum = 0;
    for (uint8_t byte = 0xff; byte == 0xff && at < messages.size(); sum += byte) byte = messages[at++];
    return sum;
  };
  while (at < messages.size()) {
    const size_t type = number(), size = number();
    if (type == kRecoveryPoint && at < messages.size()) return messages[at] >= kAtOnceAndExact;
    at += size;
  }
  return false;
}

// What the NAL units of H.264 or HEVC hold, up to the first slice.
struct Preamble {
  int slice_type = -1;
  bool sequence_parameters = false, picture_parameters = false, recovery_point = false;
};

// MP4 and Matroska put a length before each unit (ISO/IEC 14496-15), and other containers a start code.
Preamble preamble_of(const AVPacket& packet, const AVCodecParameters& video) {
  const bool hevc = video.codec_id == AV_CODEC_ID_HEVC;
  Preamble found;
  if (!hevc && video.codec_id != AV_CODEC_ID_H264) return found;
  const int size_field = hevc ? 21 : 4;
  const bool has_lengths = video.extradata_size > size_field && video.extradata[0] == 1;
  const int prefix = has_lengths ? (video.extradata[size_field] & 3) + 1 : 3;
  for (int64_t at = 0; at + prefix < packet.size && found.slice_type < 0;) {
    int64_t number = 0;
    for (int i = 0; i < prefix; ++i) number = number << 8 | packet.data[at + i];
    if (has_lengths || number == 1) {
      const int header = packet.data[at + prefix], type = hevc ? header >> 1 & 63 : header & 31;
      if (hevc ? type < 32 : type >= 1 && type <= 5) found.slice_type = type;
      found.sequence_parameters |= type == (hevc ? 33 : 7);
      found.picture_parameters |= type == (hevc ? 34 : 8);
      const auto payload = std::span(packet.data, packet.size).subspan(at + prefix + 1);
      if (!hevc && type == 6) {
        found.recovery_point |= has_recovery_point(payload.first(
            has_lengths ? std::clamp<int64_t>(number - 1, 0, std::ssize(payload)) : payload.size()));
      }
    }
    at += has_lengths ? prefix + number : 1;
  }
  return found;
}

bool has_new_extradata(const AVPacket& packet) {
  return av_packet_get_side_data(&packet, AV_PKT_DATA_NEW_EXTRADATA, nullptr) != nullptr;
}

Coding::Entry entry_at_keyframe(const Preamble& preamble, AVCodecID codec) {
  constexpr int kH264Idr = 5, kHevcIdrWithLeaders = 19, kHevcIdr = 20, kHevcCleanRandomAccess = 21;
  const int type = preamble.slice_type;
  if (codec == AV_CODEC_ID_H264) return type == kH264Idr ? Coding::Entry::clean : Coding::Entry::none;
  if (codec != AV_CODEC_ID_HEVC) return Coding::Entry::clean;
  if (type == kHevcIdr || type == kHevcIdrWithLeaders) return Coding::Entry::clean;
  return type == kHevcCleanRandomAccess ? Coding::Entry::after_restart : Coding::Entry::none;
}

}  // namespace

std::optional<Coding> coding_of(const Packet& packet) {
  const AVCodecParameters& video = *packet.track->parameters;
  const AVCodecID codec = video.codec_id;
  const bool known = codec == AV_CODEC_ID_H264 || codec == AV_CODEC_ID_HEVC || codec == AV_CODEC_ID_VP9 ||
                     codec == AV_CODEC_ID_AV1 || codec == AV_CODEC_ID_MJPEG || codec == AV_CODEC_ID_PRORES;
  // The two fields of an interlaced frame may have a packet each.
  if (!known || video.field_order > AV_FIELD_PROGRESSIVE || !packet.track->has_timestamps ||
      packet.track->start == AV_NOPTS_VALUE || packet.data->pts == AV_NOPTS_VALUE ||
      (packet.data->flags & AV_PKT_FLAG_CORRUPT)) {
    return std::nullopt;
  }
  Coding coding{packet.data->pts, !(packet.data->flags & AV_PKT_FLAG_DISCARD)};
  const Preamble preamble = preamble_of(*packet.data, video);
  if (packet.key) coding.entry = entry_at_keyframe(preamble, codec);
  coding.states_parameters =
      preamble.sequence_parameters || preamble.picture_parameters || has_new_extradata(*packet.data);
  return coding;
}

std::optional<Cut> CutFinder::before(const Packet& packet) {
  constexpr size_t kStampsKept = 32;  // More than a decoder holds back.
  const Preamble preamble = preamble_of(*packet.data, *packet.track->parameters);
  // A second decoder would have missed parameters that came on the way, unless the keyframe repeats them.
  if (!std::exchange(is_first_, false)) {
    parameters_came_ |= preamble.sequence_parameters || preamble.picture_parameters;
    extradata_came_ |= has_new_extradata(*packet.data);
  }
  const bool stands_alone =
      !extradata_came_ &&
      (!parameters_came_ || (preamble.sequence_parameters && preamble.picture_parameters));
  const int64_t stamp = packet.data->pts;
  const bool is_latest = !stamps_.empty() && stamp > std::ranges::max(stamps_);
  stamps_.push_back(stamp);
  if (stamps_.size() > kStampsKept) stamps_.pop_front();

  const std::optional<Coding> coding = packet.key ? coding_of(packet) : std::nullopt;
  if (!coding || !coding->shown || !stands_alone || !is_latest) return std::nullopt;
  if (coding->entry == Coding::Entry::none && !preamble.recovery_point) return std::nullopt;
  return Cut{stamp, coding->entry != Coding::Entry::clean};
}

double time_of(int64_t stamp, const Track& track) {
  return (static_cast<double>(stamp) - static_cast<double>(track.start)) * track.time_base.num /
         track.time_base.den;
}

}  // namespace darter::media
