#include "media/video/coding.h"

#include "media/track.h"

namespace darter::media {
namespace {

// The type of the first NAL unit that holds a slice, or -1. MP4 and Matroska put a length before each unit
// (ISO/IEC 14496-15), and other containers a start code.
int first_slice_type(const AVPacket& packet, const AVCodecParameters& video) {
  const bool hevc = video.codec_id == AV_CODEC_ID_HEVC;
  const int size_field = hevc ? 21 : 4;
  const bool has_lengths = video.extradata_size > size_field && video.extradata[0] == 1;
  const int prefix = has_lengths ? (video.extradata[size_field] & 3) + 1 : 3;
  for (int64_t at = 0; at + prefix < packet.size;) {
    int64_t number = 0;
    for (int i = 0; i < prefix; ++i) number = number << 8 | packet.data[at + i];
    if (has_lengths || number == 1) {
      const int header = packet.data[at + prefix], type = hevc ? header >> 1 & 63 : header & 31;
      if (hevc ? type < 32 : type >= 1 && type <= 5) return type;
    }
    at += has_lengths ? prefix + number : 1;
  }
  return -1;
}

Coding::Entry entry_at_keyframe(const AVPacket& packet, const AVCodecParameters& video) {
  constexpr int kH264Idr = 5, kHevcIdrWithLeaders = 19, kHevcIdr = 20, kHevcCleanRandomAccess = 21;
  if (video.codec_id == AV_CODEC_ID_H264)
    return first_slice_type(packet, video) == kH264Idr ? Coding::Entry::clean : Coding::Entry::none;
  if (video.codec_id != AV_CODEC_ID_HEVC) return Coding::Entry::clean;
  const int type = first_slice_type(packet, video);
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
  return Coding{packet.data->pts, !(packet.data->flags & AV_PKT_FLAG_DISCARD),
                packet.key ? entry_at_keyframe(*packet.data, video) : Coding::Entry::none};
}

double time_of(int64_t stamp, const Track& track) {
  return (static_cast<double>(stamp) - static_cast<double>(track.start)) * track.time_base.num /
         track.time_base.den;
}

}  // namespace darter::media
