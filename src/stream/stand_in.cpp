#include "stream/stand_in.h"

#include <mutex>
#include <new>

#include "base/cores.h"

namespace darter::stream {
namespace {

std::atomic<int> decoders_in_the_making = 0, cameras_on_the_cpu = 0;
// More threads in the driver would only keep the model's launches waiting.
std::mutex driver;

bool take_a_core() {
  static const int cores = usable_cores();
  if (cameras_on_the_cpu++ < cores) return true;
  --cameras_on_the_cpu;
  return false;
}

// Pinned memory would have to wait for the driver too.
media::BufferPool make_pool() {
  static constexpr std::align_val_t kAlignment{64};
  return media::BufferPool([](size_t bytes) {
    return std::shared_ptr<std::byte>(static_cast<std::byte*>(operator new(bytes, kAlignment)),
                                      [](std::byte* block) { operator delete(block, kAlignment); });
  });
}

}  // namespace

StandIn::Making::Making() : ahead_(decoders_in_the_making++) {}
StandIn::Making::~Making() { --decoders_in_the_making; }

bool StandIn::Making::is_queued() const {
  constexpr int kShortQueue = 4;
  return ahead_ >= kShortQueue;
}

StandIn::StandIn(const media::Packet& keyframe, const media::BufferPool& pool,
                 const media::DecoderOptions& options)
    : takes_every_frame_(take_a_core()) {
  relief_ = std::async(std::launch::async, [=, this, pixels = media::PixelLimit::current()] {
    const media::PixelLimit limit(pixels);
    const Making making;
    const std::lock_guard lock(driver);
    std::optional<media::VideoDecoder> decoder;
    if (is_wanted_) decoder.emplace(keyframe.track, pool, options).warm_up(keyframe);
    return decoder;
  });
}

StandIn::~StandIn() { dismiss(); }

void StandIn::dismiss() {
  if (is_wanted_.exchange(false) && takes_every_frame_) --cameras_on_the_cpu;
}

media::VideoDecoder StandIn::start(const media::Packet& packet, const media::BufferPool& pool,
                                   media::DecoderOptions options, std::optional<Making>& making,
                                   std::optional<StandIn>& stand_in) {
  if (!media::tries_nvdec(*packet.track, options) || !making.emplace().is_queued() || options.nvdec_only ||
      !packet.key)
    return {packet.track, pool, options};
  making.reset();
  stand_in.emplace(packet, pool, options);
  options.nvdec.reset();
  return {packet.track, make_pool(), options};
}

std::optional<media::VideoDecoder> StandIn::relief() {
  return relief_.wait_for(media::Seconds(0)) == std::future_status::ready ? relief_.get() : std::nullopt;
}

}  // namespace darter::stream
