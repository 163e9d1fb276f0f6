#include "serve/models/model.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/cores.h"
#include "base/format.h"
#include "runtime/model_files.h"
#include "serve/http/message.h"
#include "serve/log.h"

namespace darter::serve {
namespace {

namespace fs = std::filesystem;

// A batch that is being decoded, one that is being copied and one that is being computed.
constexpr size_t kBatchesAtWork = 3;

// Changes with any file that goes into the model.
std::string stamp_of(const std::string& path, const PipelineOptions& options) {
  const fs::path folder = fs::path(path).parent_path();
  std::string stamp;
  for (const fs::path& file :
       {fs::path(path), fs::path(path + ".data"), fs::path(path + "_data"), fs::path(options.task.labels),
        folder / "config.json", folder / "preprocessor_config.json", folder / "labels.txt"}) {
    struct stat status {};
    stat(file.c_str(), &status);
    stamp +=
        text("{} {} {}.{};", status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }
  for (const SecondModel& second : options.then) stamp += stamp_of(second.path, second.options);
  return stamp;
}

uintmax_t bytes_of(const std::string& path, const PipelineOptions& options) {
  uintmax_t bytes = 0;
  for (const std::string& file : {path, path + ".data", path + "_data"}) {
    std::error_code absent;
    const uintmax_t size = fs::file_size(file, absent);
    bytes += absent ? 0 : size;
  }
  for (const SecondModel& second : options.then) bytes += bytes_of(second.path, second.options);
  return bytes;
}

// A request's time on the one of several workers that had the fewest.
template <class Worker>
class Turn {
 public:
  explicit Turn(std::deque<Worker>& workers)
      : worker_(
            *std::ranges::min_element(workers, {}, [](const Worker& each) { return each.requests.load(); })) {
    ++worker_.requests;
  }
  ~Turn() { --worker_.requests; }

  Worker* operator->() const { return &worker_; }

 private:
  Worker& worker_;
};

}  // namespace

ServedModel::ServedModel(config::ModelEntry model_entry, size_t longest_queue)
    : entry(std::move(model_entry)), stamp_(stamp_of(entry.path, entry.options)) {
  const runtime::ModelFiles read_once;
  PipelineOptions options = entry.options;
  for (const std::string& device : config::devices_named(entry.options.engine.device)) {
    options.engine.device = device;
    Replica& replica = replicas_.emplace_back(Session(entry.path, options.engine), options.batch);
    try {
      if (takes_pictures()) replica.pipeline.emplace(entry.path, options);
    } catch (const Error& error) {
      if (entry.is_for_pictures || replicas_.size() > 1) throw;
      why_no_pictures_ = error.what();
      log_line(text("warning: {}: it is served for tensors only: {}", entry.name, why_no_pictures_));
    }
    if (!replica.pipeline) continue;
    std::vector<std::string> notes = replica.pipeline->notes();
    if (replicas_.size() > 1) notes.resize(1);  // The device.
    for (const std::string& note : notes) log_line(text("{}: {}", entry.name, note));
  }
  if (takes_pictures() && replicas_.size() == 1 && device(0) == "cpu") add_narrow_pipelines();
  gate_.emplace(kBatchesAtWork * largest_batch() * std::max(replicas_.size(), narrow_.size()), longest_queue);
}

void ServedModel::add_narrow_pipelines() {
  // Each has its own packed weights. A larger model's layers keep all threads busy anyway.
  constexpr uintmax_t kMostBytes = 128 << 20, kMostPipelines = 8;
  PipelineOptions options = entry.options;
  const int cores = options.engine.threads > 0 ? options.engine.threads : usable_cores();
  auto count = static_cast<int>(std::min(kMostBytes / (bytes_of(entry.path, options) + 1), kMostPipelines));
  while (count > 1 && cores % count != 0) --count;
  if (count < 2 || options.batch > 1 || options.engine.pin_threads) return;
  options.engine.device = "cpu";
  options.engine.threads = cores / count;
  while (std::ssize(narrow_) < count) narrow_.emplace_back(entry.path, options);
}

bool ServedModel::is_current(const config::ModelEntry& other) const {
  return other.keys == entry.keys && stamp_of(other.path, other.options) == stamp_;
}

int64_t ServedModel::tensor_batches() const {
  int64_t batches = 0;
  for (const Replica& replica : replicas_) batches += replica.tensors.batches();
  return batches;
}

Pipeline& ServedModel::pipeline(size_t replica) {
  if (!takes_pictures()) fail("the model '{}' takes only tensors: {}", entry.name, why_no_pictures_);
  return *replicas_[replica].pipeline;
}

std::vector<Result> ServedModel::predict(const Image& image, const RunOptions& options, bool beside_streams) {
  pipeline(0);
  const Gate::Pass pass(*gate_);
  const auto count_down = [](std::atomic<size_t>* count) { --*count; };
  const std::unique_ptr<std::atomic<size_t>, decltype(count_down)> counted(&pictures_at_work_, count_down);
  const bool is_crowded = ++pictures_at_work_ >= narrow_.size() && !narrow_.empty();
  try {
    if (is_crowded && !beside_streams) return Turn(narrow_)->pipeline.predict(image, options);
    return Turn(replicas_)->pipeline->predict(image, options);
  } catch (const InputError& error) {
    const bool too_large = std::string_view(error.what()).find("beyond the limit") != std::string_view::npos;
    throw Refusal(too_large ? 413 : 400, error.what());
  } catch (const Error& error) {
    throw Refusal(500, error.what());
  }
}

std::vector<Tensor> ServedModel::infer(const Gate::Pass& /*pass*/, std::vector<Tensor> inputs) {
  return Turn(replicas_)->tensors.run(std::move(inputs));
}

}  // namespace darter::serve
