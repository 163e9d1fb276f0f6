#include "stream/station.h"

#include <algorithm>
#include <filesystem>

#include "base/cores.h"
#include "base/format.h"
#include "media/video/nvdec.h"
#include "runtime/model_files.h"
#include "vision/postprocess/postprocessor.h"

namespace darter::stream {
namespace {

constexpr int kLargestBatch = 1024;
constexpr int kBatchesInFlight = 3;
constexpr int kMostFollowers = 16;
constexpr double kHour = 3600;

const PipelineOptions& checked(const PipelineOptions& options) {
  if (options.batch < 0 || options.batch > kLargestBatch) {
    fail("a batch of {} frames is out of range; give 1 to {}", options.batch, kLargestBatch);
  }
  if (!(options.max_latency.count() >= 0 && options.max_latency.count() <= kHour)) {
    fail("a latency budget of {:g} ms is out of range; give 0 to an hour",
         options.max_latency.count() * 1000);
  }
  return options;
}

// Regions are more and smaller than frames, and a large card needs more of them to be full.
int batch_for(const PipelineOptions& options, const plan::Device& device, bool takes_regions) {
  constexpr size_t kLargeCardBytes = size_t{64} << 30;
  const int usual = device.capabilities().default_batch;
  const std::optional<int> ordinal = device.capabilities().cuda_ordinal;
  if (options.batch > 0 || !takes_regions || !ordinal) return options.batch > 0 ? options.batch : usual;
  return (media::memory_of_gpu(*ordinal) >= kLargeCardBytes ? 4 : 2) * usual;
}

}  // namespace

Station::Station(const std::string& path, const PipelineOptions& options, const SecondModel* role)
    : engine(runtime::ModelFiles::open(path), checked(options).engine),
      task(vision::make_task(engine, path, options.task, batch_for(options, engine.device(), role != nullptr),
                             !options.then.empty())),
      scheduler(task->largest_batch(), options.max_latency, traits().smaller_batches, !options.then.empty()),
      followers(std::clamp(usable_cores() / 2, 2, kMostFollowers)) {
  notes = task->notes();
  if (!options.then.empty() && !traits().gives_boxes) fail("--then needs a first model that gives boxes");
  for (const SecondModel& second : options.then) {
    if (role && second.every.count() != 0)
      fail("only a model that follows the first one can run once in a while");
    add(second, options);
  }
  batcher_.emplace(engine.context(), *task, scheduler, kBatchesInFlight);
}

void Station::add(const SecondModel& second, const PipelineOptions& first) {
  if (second.path.empty()) fail("a second model has settings but no file; name it with --then");
  const std::string key =
      second.name.empty() ? std::filesystem::path(second.path).stem().string() : second.name;
  if (std::ranges::any_of(then, [&](const auto& other) { return other->name == key; }))
    fail("two second models are named '{}'; rename one of the files", key);
  if (!(second.every.count() >= 0)) fail("{}: it cannot run every {:g} seconds", key, second.every.count());

  PipelineOptions options = second.options;
  options.engine.device = first.engine.device;
  options.engine.threads = first.engine.threads;
  options.engine.pin_threads = first.engine.pin_threads;
  if (!options.engine.precision) options.engine.precision = first.engine.precision;
  // A model that finds text has no use for labels, so they are the alphabet of the one that reads it.
  if (traits().kind == TaskKind::text && options.task.labels.empty() &&
      options.task.task.value_or(TaskKind::read) == TaskKind::read) {
    options.task.labels = first.task.labels;
  }
  try {
    std::vector<int> ids = vision::class_ids(second.only, traits().labels, traits().classes);
    Station& added = *then.emplace_back(std::make_unique<Station>(second.path, options, &second));
    added.name = key;
    added.only = std::move(ids);
    added.every = second.every;
    if (added.traits().clip_length > 1) fail("a second model cannot take clips");
  } catch (const Error& error) {
    fail("the second model {}: {}", key, error.what());
  }
  constexpr std::string_view kWarning = "warning: ";
  for (std::string note : then.back()->notes)
    notes.push_back(note.insert(note.starts_with(kWarning) ? kWarning.size() : 0, key + ": "));
}

bool Station::any(const std::function<bool(const Station&)>& test) const {
  return test(*this) || std::ranges::any_of(then, [&](const auto& second) { return second->any(test); });
}

}  // namespace darter::stream
