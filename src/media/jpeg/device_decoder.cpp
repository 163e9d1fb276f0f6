#include "media/jpeg/device_decoder.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <utility>

#include "base/shape.h"
#include "media/jpeg/index.h"
#include "media/jpeg/samples.h"

namespace darter::media {
namespace {

using jpeg::Job;
using jpeg::Outcome;

constexpr plan::Lane kLane = plan::Lane::upload;

size_t aligned(size_t bytes) { return round_up(bytes, plan::kBufferAlignment); }
uint32_t blocks_of(const CodedJpeg& coded) {
  return reinterpret_cast<const jpeg::Scan*>(coded.scan.get())->blocks;
}
size_t start_bytes(const CodedJpeg& coded) { return blocks_of(coded) * sizeof(jpeg::BlockStart); }

size_t scratch_bytes(const CodedJpeg& coded) {
  return aligned(coded.bytes) + aligned(start_bytes(coded)) + aligned(coded.sample_bytes);
}

// The kernels' own steps, for the tests.
void decode_on_host(const Job& job) {
  const auto pieces = std::make_unique<jpeg::Pieces>();
  jpeg::index_blocks(job, job.scan->tables, *pieces, [](uint32_t count, auto step) {
    bool any = false;
    for (uint32_t thread = 0; thread < count; ++thread) any |= step(thread);
    return any;
  });
  if (!job.outcome->complete) return;
  int block[jpeg::kCoefficients];
  for (uint32_t i = 0; i < job.scan->blocks; ++i) jpeg::decode_block<1>(job, i, block);
  for (uint32_t i = 0; i < job.scan->width * job.scan->height; ++i) jpeg::write_pixel(job, i);
}

void queue_jobs(plan::Context& context, const Job* jobs, std::span<const CodedJpeg* const> group) {
#ifdef DARTER_MEDIA_CUDA
  if (context.device().capabilities().cuda_ordinal) {
    size_t blocks = 0, pixels = 0;
    for (const CodedJpeg* coded : group) {
      blocks += blocks_of(*coded);
      pixels += coded->pixel_bytes() / 3;
    }
    return context.lanes().launch(kLane, [&](void* stream) {
      jpeg::decode_on_gpu(jobs, static_cast<int>(group.size()), blocks, pixels, stream);
    });
  }
#endif
  static_cast<void>(context);
  std::for_each_n(jobs, group.size(), decode_on_host);
}

}  // namespace

size_t DeviceJpegDecoder::bytes_for(const CodedJpeg& coded) {
  return scratch_bytes(coded) + coded.pixel_bytes();
}

std::byte* DeviceJpegDecoder::reserve(Growing& memory, size_t bytes, plan::Residence residence) const {
  if (bytes > memory.bytes) {
    memory = {};
    memory = {context_.device().allocate(std::bit_ceil(bytes), residence), std::bit_ceil(bytes)};
  }
  return memory.buffer.get();
}

std::vector<Frame> DeviceJpegDecoder::queue(std::span<const CodedJpeg* const> group) {
  // The jobs and then their outcomes lie at the start of both buffers.
  const size_t job_bytes = group.size() * sizeof(Job), outcome_bytes = group.size() * sizeof(Outcome);
  size_t bytes = aligned(job_bytes + outcome_bytes);
  std::byte* const staged = reserve(staging_, bytes, plan::Residence::pinned);
  for (const CodedJpeg* coded : group) bytes += scratch_bytes(*coded);
  std::byte* const scratch = reserve(scratch_, bytes, plan::Residence::device);
  std::vector<std::shared_ptr<uint8_t>> pixels;
  for (const CodedJpeg* coded : group) pixels.push_back(pool_.take(coded->pixel_bytes()));

  plan::Lanes& lanes = context_.lanes();
  outcomes_ = reinterpret_cast<Outcome*>(staged + job_bytes);
  std::byte* next = scratch + aligned(job_bytes + outcome_bytes);
  const auto take = [&](size_t size) { return std::exchange(next, next + aligned(size)); };
  for (size_t i = 0; i < group.size(); ++i) {
    const CodedJpeg& coded = *group[i];
    // Queueing a copy takes longer than a short one does.
    constexpr size_t kLongestFetched = 128 << 10;
    const bool is_fetched = coded.bytes <= kLongestFetched && !context_.device().capabilities().host_memory;
    if (!is_fetched) lanes.copy(next, coded.scan.get(), coded.bytes, kLane);
    reinterpret_cast<Job*>(staged)[i] = {reinterpret_cast<jpeg::Scan*>(take(coded.bytes)),
                                         reinterpret_cast<jpeg::BlockStart*>(take(start_bytes(coded))),
                                         reinterpret_cast<uint8_t*>(take(coded.sample_bytes)),
                                         pixels[i].get(),
                                         reinterpret_cast<Outcome*>(scratch + job_bytes) + i,
                                         coded.scan.get(),
                                         static_cast<uint32_t>(is_fetched ? coded.bytes : 0)};
    outcomes_[i] = {};
  }
  lanes.copy(scratch, staged, job_bytes + outcome_bytes, kLane);
  queue_jobs(context_, reinterpret_cast<const Job*>(scratch), group);
  lanes.copy(outcomes_, scratch + job_bytes, outcome_bytes, kLane);

  std::vector<Frame> frames;
  for (size_t i = 0; i < group.size(); ++i) {
    Frame& frame = frames.emplace_back(Frame{.picture = group[i]->picture, .owner = pixels[i]});
    frame.picture.planes[0] = pixels[i].get();
    frame.device_bytes = group[i]->pixel_bytes();
  }
  return frames;
}

std::vector<std::optional<Frame>> DeviceJpegDecoder::decode(std::span<const CodedJpeg* const> group) {
  std::vector<Frame> frames = queue(group);
  const std::unique_ptr<plan::Event> done = context_.lanes().make_event();
  done->record(kLane);
  done->wait();
  std::vector<std::optional<Frame>> sound(group.size());
  for (size_t i = 0; i < group.size(); ++i) {
    frames[i].arrived = Clock::now();
    if (is_sound(i)) sound[i] = std::move(frames[i]);
  }
  return sound;
}

}  // namespace darter::media
