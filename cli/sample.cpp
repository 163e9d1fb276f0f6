#include "sample.h"

#include <algorithm>

#include "base/format.h"
#include "command.h"
#include "media/sources/input.h"
#include "media/stills/still.h"
#include "media/video/decoder.h"
#include "vision/task.h"

namespace darter::cli {
namespace {

// A live source that is down would be tried again for ever.
constexpr Seconds kLongestSilence{60};

media::BufferPool host_pool() {
  return media::BufferPool([](size_t bytes) {
    const auto storage = std::make_shared<Array>(DType::u8, Shape{static_cast<int64_t>(bytes)});
    return std::shared_ptr<std::byte>(storage, storage->data());
  });
}

media::Frame read_frame(media::Location location, int wanted) {
  if (location.kind == media::Location::Kind::folder) {
    const std::vector<std::string> files = media::list_folder(location.address).media;
    if (files.empty()) fail("it holds no image or video");
    location = media::locate(files[0]);
  }
  const media::BufferPool pool = host_pool();
  auto connection = std::make_unique<media::Connection>(location, media::Access{});
  if (connection->holds_picture()) {
    int frames = 0;
    media::Frame found;
    media::decode_stills(connection->picture(), {}, pool, [&](media::Still still) {
      if (frames++ == wanted) found = std::move(still.frame);
    });
    if (frames <= wanted) fail("it ends after {} frames, so it has no frame {}", frames, wanted);
    return found;
  }

  media::Input input(std::move(connection));
  std::optional<media::Packet> packet = input.read();
  if (!packet) fail("it holds no image or video");
  media::VideoDecoder decoder(packet->track, pool, {});
  for (int frames = 0;; packet = input.read()) {
    decoder.send(packet.value_or(media::Packet{}));
    while (std::optional<media::Frame> frame = decoder.receive()) {
      if (frames++ == wanted) return std::move(*frame);
    }
    if (!packet) fail("it ends after {} frames, so it has no frame {}", frames, wanted);
  }
}

}  // namespace

std::vector<onnx::Binding> inputs_from_source(const onnx::Model& model, const std::string& model_path,
                                              const TaskOptions& options, const std::string& source,
                                              int frame) {
  media::Frame decoded;
  try {
    decoded = read_frame(media::locate(source), frame);
  } catch (const Error& error) {
    fail("{}: {}", media::redact(source), error.what());
  }
  return vision::inputs_for(model, model_path, options, decoded.picture);
}

PipelineSample sample_pipeline(const std::string& model_path, const PipelineOptions& options,
                               const std::string& source, double seconds) {
  Pipeline pipeline(model_path, options);
  for (const std::string& line : pipeline.notes()) note(line);
  Run run = pipeline.run({source});

  PipelineSample sample{{media::redact(source)}};
  double end = profile::now() + kLongestSilence.count();
  while (profile::now() < end && run.wait(kLongestSilence)) {
    const std::optional<Result> result = run.next();
    if (!result) break;
    if (sample.width > 0) continue;
    sample.width = result->width;
    sample.height = result->height;
    end = profile::now() + seconds;
  }
  const Summary summary = run.summary();
  for (const Notice& notice : run.take_notices()) note(text("{}: {}", notice.source, notice.message));
  if (sample.width == 0) fail("{} gave no frame to profile", sample.times.source);

  const auto frames = static_cast<double>(summary.frames);
  sample.batch = static_cast<int>(ceil_div(summary.frames, std::max<int64_t>(summary.batches, 1)));
  sample.times.frames = summary.frames;
  sample.times.frames_per_second = frames / summary.elapsed.count();
  for (const Summary::Stage& stage : summary.stages) {
    // Nothing is drawn or printed here.
    if (stage.name == "annotate" || stage.name == "output") continue;
    sample.times.stages.push_back({stage.name, stage.busy.count() * 1000 / frames});
  }
  return sample;
}

std::vector<onnx::Binding> inputs_like(const PipelineSample& sample, const onnx::Model& model,
                                       const std::string& model_path, const TaskOptions& options) {
  const media::BlankFrame blank = media::make_rgb_frame(sample.width, sample.height, host_pool());
  std::fill_n(blank.pixels, size_t{3} * sample.width * sample.height, 0);
  return vision::inputs_for(model, model_path, options, blank.frame.picture);
}

}  // namespace darter::cli
