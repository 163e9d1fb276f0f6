#include "run_group.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "base/format.h"
#include "command.h"
#include "media/video/writer.h"
#include "serve/metrics.h"
#include "stream/entry.h"

namespace darter::cli {
namespace {

using Replicas = std::vector<Pipeline>;

Replicas load(const std::string& path, PipelineOptions options, const std::string& prefix, size_t most) {
  Replicas replicas;
  for (const std::string& device : config::devices_named(options.engine.device)) {
    if (replicas.size() == most) break;
    options.engine.device = device;
    std::vector<std::string> notes = replicas.emplace_back(path, options).notes();
    if (replicas.size() > 1) notes.resize(1);  // The device.
    for (const std::string& line : notes) note(prefix + line);
  }
  return replicas;
}

// Each run writes its files without knowing of the others.
void require_own_files(const std::vector<const RunOptions*>& runs) {
  std::set<std::string> taken;
  for (const RunOptions* options : runs) {
    const std::string& annotate = options->annotate;
    const bool is_file = media::is_image_output(annotate) || media::is_video_output(annotate);
    if (is_file && !taken.insert(annotate).second)
      fail("cannot annotate several sources into the one file {}; name a folder", annotate);
    if (!options->trace.empty() && !taken.insert(options->trace).second)
      fail("the trace {} can follow only one stream or device", options->trace);
  }
}

}  // namespace

void RunGroup::start(const std::string& model, const PipelineOptions& options,
                     const std::vector<Source>& sources, const RunOptions& run_options) {
  const size_t devices = config::devices_named(options.engine.device).size();
  if (devices == 1) return add(load(model, options, "", 1)[0], sources, run_options);

  Replicas replicas = load(model, options, "", devices);
  const TaskKind task = replicas[0].task();
  const bool writes_files =
      !run_options.annotate.empty() || task == TaskKind::depth || task == TaskKind::image;
  // Output files are named after their source's stem, and only one run can keep those names apart.
  std::map<std::string, size_t> device_of_stem;
  std::vector<std::vector<Source>> shares;
  size_t dealt = 0;
  for (const stream::EntryPointer& entry : stream::expand(sources, notices_)) {
    const media::Location& location = entry->location;
    const std::string stem =
        location.on_network() ? location.name : std::filesystem::path(location.name).stem().native();
    const size_t next = dealt++ % devices;
    const size_t device =
        writes_files ? device_of_stem.try_emplace(stem, device_of_stem.size() % devices).first->second : next;
    shares.resize(std::max(shares.size(), device + 1));
    shares[device].emplace_back(location.address);
  }
  failed_folders_ =
      std::count_if(notices_.begin(), notices_.end(), [](const Notice& notice) { return notice.failed; });
  require_own_files(std::vector(shares.size(), &run_options));
  for (size_t i = 0; i < shares.size(); ++i) add(replicas[i], shares[i], run_options);
}

void RunGroup::start(const config::PipelineFile& file) {
  std::vector<const RunOptions*> all;
  std::map<std::string, size_t> uses;
  for (const config::StreamEntry& stream : file.streams) {
    all.push_back(&stream.options);
    share_batches_ |= ++uses[stream.model] > 1;
  }
  require_own_files(all);
  std::map<std::string, Replicas> models;
  for (const config::ModelEntry& model : file.models) {
    try {
      if (uses.contains(model.name))
        models[model.name] = load(model.path, model.options, model.name + ": ", uses[model.name]);
    } catch (const Error& error) {
      fail("the model '{}': {}", model.name, error.what());
    }
  }
  outlets_.configure(file);
  for (const config::StreamEntry& stream : file.streams) {
    Replicas& replicas = models.at(stream.model);
    RunOptions options = stream.options;
    options.snapshots = file.snapshots && stream.saves_snapshots;
    try {
      add(replicas[--uses[stream.model] % replicas.size()], {stream.source}, options, stream);
    } catch (const Error& error) {
      fail("the stream '{}': {}", stream.name, error.what());
    }
  }
}

void RunGroup::add(Pipeline& pipeline, const std::vector<Source>& sources, RunOptions options,
                   std::optional<config::StreamEntry> stream) {
  Member& member = members_.emplace_back(Member{std::move(stream)});
  options.on_ready = [this, &member] { enqueue(member); };
  member.run = pipeline.run(sources, options);
  ++running_;
  enqueue(member);
}

void RunGroup::enqueue(Member& member) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(member.queued, true)) return;
  ready_.push_back(&member);
  stirred_.notify_one();
}

bool RunGroup::wait(Seconds timeout) {
  // A run counts the time that its reader spends elsewhere as that of the output.
  if (members_.size() == 1 && !members_[0].run->wait(timeout)) return false;
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!taken_ && running_ > 0) {
    std::unique_lock lock(mutex_);
    if (!stirred_.wait_until(lock, deadline, [&] { return !ready_.empty(); })) return false;
    Member& member = *ready_.front();
    ready_.pop_front();
    member.queued = false;
    lock.unlock();
    if (member.ended || !member.run->wait(Seconds(0))) continue;
    taken_ = member.run->next();
    if (!taken_) {
      member.ended = true;
      --running_;
      continue;
    }
    if (member.stream) outlets_.report(*taken_, *member.stream, *member.run);
    enqueue(member);
  }
  return true;
}

std::optional<Result> RunGroup::next() {
  while (!taken_ && !wait(Seconds(1))) {
  }
  return std::exchange(taken_, std::nullopt);
}

std::vector<Notice> RunGroup::take_notices() {
  std::vector<Notice> notices = std::exchange(notices_, {});
  for (Member& member : members_) {
    for (Notice& notice : member.run->take_notices()) {
      if (member.stream) notice.source = text("{} ({})", member.stream->name, notice.source);
      notices.push_back(std::move(notice));
    }
  }
  return notices;
}

Summary RunGroup::summary() const {
  std::vector<Summary> summaries;
  for (const Member& member : members_) summaries.push_back(member.run->summary());
  Summary all = serve::combine(summaries, share_batches_);
  all.failed_sources += failed_folders_;
  return all;
}

void RunGroup::cancel() {
  for (Member& member : members_) member.run->cancel();
}

}  // namespace darter::cli
