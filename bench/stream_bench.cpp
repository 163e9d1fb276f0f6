// The parts of the pipeline on their own, for bench/stream_files.py. Each prints one JSON object.
//
//   bench_streams decode VIDEO COPIES cpu|nvdec MODEL    decoding alone, of COPIES at once
//   bench_streams overlap VIDEO MODEL                    copies and computing, in series and overlapped
#include <algorithm>
#include <cstdio>
#include <future>

#include "base/format.h"
#include "media/sources/input.h"
#include "media/video/decoder.h"
#include "stream/batcher.h"
#include "stream/run_state.h"

namespace darter {
namespace {

using media::Clock;

constexpr int kBatch = 32;

media::BufferPool pinned_pool(plan::Context& context) {
  return media::BufferPool(
      [&context](size_t bytes) { return context.device().allocate(bytes, plan::Residence::pinned); });
}

// Stops when `take` returns false. Gives the number of frames.
int64_t decode(const std::string& path, const media::BufferPool& pool, const media::DecoderOptions& options,
               const std::function<bool(media::Frame)>& take) {
  media::Input input(std::make_unique<media::Connection>(media::locate(path), media::Access{}));
  std::optional<media::VideoDecoder> decoder;
  for (int64_t frames = 0;;) {
    const std::optional<media::Packet> packet = input.read();
    if (!decoder) decoder.emplace(packet.value().track, pool, options);
    decoder->send(packet.value_or(media::Packet{}));
    while (std::optional<media::Frame> frame = decoder->receive()) {
      ++frames;
      if (!take(std::move(*frame))) return frames;
    }
    if (!packet) return frames;
  }
}

std::string time_decoding(plan::Context& context, const std::string& path, int copies, bool nvdec) {
  const int cores = static_cast<int>(std::thread::hardware_concurrency());
  media::DecoderOptions options{.nvdec_only = nvdec, .threads = std::clamp(cores / copies, 1, 16)};
  if (nvdec) options.nvdec = media::open_nvdec(context.lanes().native_stream(plan::Lane::upload));
  const media::BufferPool pool = pinned_pool(context);

  const auto start = Clock::now();
  std::vector<std::future<int64_t>> counts;
  for (int copy = 0; copy < copies; ++copy) {
    counts.push_back(std::async(std::launch::async, [&] {
      return decode(path, pool, options, [](const media::Frame&) { return true; });
    }));
  }
  int64_t frames = 0;
  for (std::future<int64_t>& count : counts) frames += count.get();
  return text(R"({{"frames": {}, "fps": {:.1f}}})", frames,
              static_cast<double>(frames) / Seconds(Clock::now() - start).count());
}

// The frames are decoded already, so that only copies and computing count.
double time_batches(plan::Context& context, vision::Task& task, const std::vector<media::Frame>& frames,
                    int depth) {
  stream::Scheduler scheduler(task.largest_batch(), Seconds(1));
  const stream::Batcher batcher(context, task, scheduler, depth);
  const auto run = std::make_shared<stream::RunState>(
      RunOptions{}, std::vector<std::unique_ptr<stream::Sink>>{}, SIZE_MAX, [] {});
  const auto source = std::make_shared<stream::Entry>();
  const std::shared_ptr<stream::Channel> channel = scheduler.open(run);
  const auto start = Clock::now();
  int64_t count = 0;
  for (; Seconds(Clock::now() - start).count() < 0.5; ++count) {
    scheduler.push(*channel, {.frame = frames[count % frames.size()], .source = source});
  }
  scheduler.close(*channel);
  const Summary summary = run->meter.summary();
  if (summary.frames != count) fail("only {} of {} frames gave a result", summary.frames, count);
  return static_cast<double>(count) / Seconds(Clock::now() - start).count();
}

std::string time_overlap(runtime::Engine& engine, const std::string& path, const std::string& model) {
  plan::Context& context = engine.context();
  std::vector<media::Frame> frames;
  decode(path, pinned_pool(context), {.threads = 8}, [&](media::Frame frame) {
    frame.arrived = media::after(Clock::now(), Seconds(60));  // So that every batch waits until it is full.
    frames.push_back(std::move(frame));
    return frames.size() < kBatch;
  });
  const std::unique_ptr<vision::Task> task = vision::make_task(engine, model, {}, kBatch);
  const double serial = time_batches(context, *task, frames, 1);
  return text(R"({{"serial_fps": {:.1f}, "overlapped_fps": {:.1f}}})", serial,
              time_batches(context, *task, frames, 3));
}

std::string measure(const std::vector<std::string>& arguments) {
  const bool decoding = arguments.size() == 5 && arguments[0] == "decode";
  if (!decoding && !(arguments.size() == 3 && arguments[0] == "overlap")) {
    fail("give: decode VIDEO COPIES cpu|nvdec MODEL, or: overlap VIDEO MODEL");
  }
  runtime::Engine engine(onnx::Model::open(arguments.back()), {});
  if (!decoding) return time_overlap(engine, arguments[1], arguments[2]);
  return time_decoding(engine.context(), arguments[1], std::stoi(arguments[2]), arguments[3] == "nvdec");
}

}  // namespace
}  // namespace darter

int main(int count, char** arguments) {
  try {
    std::puts(darter::measure({arguments + 1, arguments + count}).c_str());
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "bench_streams: %s\n", error.what());
    return 2;
  }
}
