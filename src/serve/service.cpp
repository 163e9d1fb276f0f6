#include "serve/service.h"

#include <malloc.h>

#include <algorithm>
#include <filesystem>

#include "analytics/outline.h"
#include "base/format.h"
#include "serve/log.h"
#include "serve/metrics.h"
#include "serve/streams/vetting.h"

namespace darter::serve {
namespace {

using config::Node;
using config::StreamEntry;

constexpr size_t kMostStreams = 1024;

ServiceOptions completed(ServiceOptions options) {
  for (std::string& folder : options.media_folders) {
    std::error_code error;
    const std::string canonical = std::filesystem::canonical(folder, error);
    if (error) fail("--media-folder: {}: {}", folder, error.message());
    folder = canonical;
  }
  // The state must mean the same from another working folder.
  std::string& file = options.invocation.file;
  if (!file.empty()) file = std::filesystem::absolute(file);
  RunOptions& defaults = options.invocation.defaults;
  defaults.tls_verify = defaults.snapshots = true;
  defaults.max_pixels = options.max_pixels;
  return options;
}

const StreamEntry* find_entry(const config::PipelineFile& file, const std::string& name) {
  for (const StreamEntry& entry : file.streams) {
    if (entry.name == name) return &entry;
  }
  return nullptr;
}

// An edit of the file is later than the change, and so wins.
StreamChanges still_valid(StreamChanges changes, const config::PipelineFile& file) {
  std::erase_if(changes, [&](const auto& pair) {
    const auto& [name, change] = pair;
    const StreamEntry* entry = find_entry(file, name);
    if (!entry) return !change.entry;
    const bool edited = config::to_json(entry->shown()) != config::to_json(change.replaces);
    if (edited) log_line(text("{}: the pipeline file's new entry replaces what the API had set", name));
    return edited;
  });
  return changes;
}

template <class Map>
auto values_of(const Map& map) {
  std::vector<typename Map::mapped_type> values;
  values.reserve(map.size());
  for (const auto& [name, value] : map) values.push_back(value);
  return values;
}

template <class Map>
auto found_in(const Map& map, const std::string& name, const char* kind) {
  if (const auto found = map.find(name); found != map.end()) return found->second;
  throw Refusal(404, text("there is no {} '{:.128}'; GET /v1/{}s lists them", kind, name, kind));
}

bool is_the_same(const StreamPlan& a, const StreamPlan& b) {
  return a.model == b.model && config::to_json(a.entry.keys) == config::to_json(b.entry.keys);
}

bool runs_as_planned(const ServedStream& stream, const StreamPlan& plan) {
  return !stream.is_over() && is_the_same(stream.plan, plan);
}

// What would fail the stream at once, found while its predecessor still runs.
void check_plan(const StreamPlan& plan, const ServedStream* current) {
  RunOptions without_files = plan.entry.options;
  without_files.annotate = without_files.trace = "";
  plan.model->pipeline(0).run({}, without_files);
  if (!current || current->plan.entry.source != plan.entry.source) return;
  if (const auto [width, height] = current->size(); width > 0)
    analytics::require_inside(plan.entry.options.tracking, width, height);
}

}  // namespace

Service::Service(ServiceOptions service_options) : options(completed(std::move(service_options))) {
  if (!options.state.empty()) changes_ = state_.emplace(options.state).load();
  reload();
}

Service::~Service() {
  for (const auto& [name, stream] : streams_) stream->cancel();
  streams_.clear();
}

void Service::reload() {
  const std::lock_guard changing(change_mutex_);
  config::PipelineFile file = config::read_pipeline_file(options.invocation);
  if (file.models.empty())
    fail("there is no model; name one, or list them under `models` in the file of --config");
  if (file.streams.size() > kMostStreams) fail("the streams are beyond the limit of {}", kMostStreams);
  file.context.folder.clear();  // The API's paths are whole.
  Models models = load_models(file);
  StreamChanges changes = still_valid(changes_, file);
  Plans plans = plan_streams(file, models, changes);
  if (state_ && changes.size() != changes_.size()) state_->save(changes);
  outlets_.configure(file);

  file_ = std::move(file);
  changes_ = std::move(changes);
  {
    const std::lock_guard lock(mutex_);
    models_.swap(models);
  }
  carry_out(std::move(plans));
  models.clear();
  malloc_trim(0);
}

Service::Models Service::load_models(const config::PipelineFile& file) const {
  Models models;
  for (const config::ModelEntry& entry : file.models) {
    const auto known = models_.find(entry.name);
    try {
      models[entry.name] = known != models_.end() && known->second->is_current(entry)
                               ? known->second
                               : std::make_shared<ServedModel>(entry, options.longest_queue);
    } catch (const Error& error) {
      fail("the model '{}': {}", entry.name, error.what());
    }
  }
  return models;
}

StreamPlan Service::plan_stream(StreamEntry entry, const Models& models) const {
  if (entry.options.tls_verify && entry.options.ca_file.empty()) entry.options.ca_file = options.ca_file;
  const std::shared_ptr<ServedModel>& model = models.at(entry.model);
  return {std::move(entry), model};
}

Service::Plans Service::plan_streams(const config::PipelineFile& file, const Models& models,
                                     const StreamChanges& changes) const {
  Plans plans;
  for (const auto& [name, stream] : streams_) plans[name];
  for (const StreamEntry& entry : file.streams) {
    if (changes.contains(entry.name)) continue;
    const StreamPlan& plan = *(plans[entry.name] = plan_stream(entry, models));
    try {
      const auto current = streams_.find(entry.name);
      if (current == streams_.end() || !runs_as_planned(*current->second, plan)) check_plan(plan, nullptr);
    } catch (const Error& error) {
      fail("the stream '{}': {}", entry.name, error.what());
    }
  }
  for (const auto& [name, change] : changes) {
    if (!change.entry) continue;
    Node keys = *change.entry;
    keys.key = name;
    try {
      const Node allowed = vetted(keys, options.media_folders, find_entry(file, name));
      plans[name] = plan_stream(config::read_stream(allowed, file.context), models);
    } catch (const Error& error) {
      // Its model or its folder may come back, so it is kept.
      const Node* source = keys.find("source");
      const StreamEntry kept{
          .name = name, .source = source ? source->scalar : "", .keys = source ? keys : Node::map()};
      plans[name] = StreamPlan{kept, nullptr, error.what()};
    }
  }
  // A file that has been played is not played again for nothing.
  std::erase_if(plans, [&](const auto& pair) {
    const auto current = streams_.find(pair.first);
    return pair.second && current != streams_.end() && current->second->has_ended_well() &&
           is_the_same(current->second->plan, *pair.second);
  });
  return plans;
}

std::pair<std::shared_ptr<ServedStream>, bool> Service::put_stream(Node entry) {
  const std::lock_guard changing(change_mutex_);
  const std::string name = entry.key;
  const auto known = streams_.find(name);
  const std::shared_ptr<ServedStream> current = known == streams_.end() ? nullptr : known->second;
  if (!current && streams_.size() >= kMostStreams)
    throw Refusal(429, text("the server is at its limit of {} streams", kMostStreams));
  // What a stream that was refused holds is not thereby allowed.
  const StreamEntry* before = current && current->plan.model ? &current->plan.entry : nullptr;
  StreamPlan plan = plan_stream(
      config::read_stream(vetted(std::move(entry), options.media_folders, before), file_.context), models_);
  if (!current || !runs_as_planned(*current, plan)) check_plan(plan, current.get());
  record(name, plan.entry.keys);
  carry_out({{name, std::move(plan)}});
  return {streams_.at(name), !current};
}

void Service::remove_stream(const std::string& name) {
  const std::lock_guard changing(change_mutex_);
  found_in(streams_, name, "stream");
  record(name, std::nullopt);
  carry_out({{name, std::nullopt}});
  malloc_trim(0);
}

void Service::record(const std::string& name, std::optional<Node> entry) {
  StreamChanges changes = changes_;
  const StreamEntry* in_file = find_entry(file_, name);
  const bool is_as_in_file =
      in_file ? entry && config::to_json(*entry) == config::to_json(in_file->keys) : !entry;
  changes[name] = {std::move(entry), in_file ? in_file->shown() : Node()};
  if (is_as_in_file) changes.erase(name);
  try {
    if (state_) state_->save(changes);
  } catch (const Error& error) {
    throw Refusal(500, text("nothing was changed, since the state cannot be saved: {}", error.what()));
  }
  changes_ = std::move(changes);
}

void Service::carry_out(Plans plans) {
  std::erase_if(plans, [&](const auto& pair) {
    const auto current = streams_.find(pair.first);
    if (current == streams_.end()) return !pair.second;
    if (pair.second && runs_as_planned(*current->second, *pair.second)) return true;
    current->second->cancel();
    return false;
  });
  for (auto& [name, plan] : plans) {
    const auto known = streams_.find(name);
    const std::shared_ptr<ServedStream> old = known == streams_.end() ? nullptr : known->second;
    if (old) old->stop();
    const Summary last = old ? old->summary() : Summary{};
    std::shared_ptr<ServedStream> next;
    if (plan) {
      const bool stays = old && plan->model && old->replica < plan->model->replicas() && old->plan.model;
      const size_t replica = stays ? old->replica : plan->model ? emptiest_replica(*plan->model) : 0;
      next = std::make_shared<ServedStream>(std::move(*plan), replica,
                                            old ? old->audience : std::make_shared<Audience>());
      next->start(outlets_);
    } else {
      old->audience->set_over(true);
    }
    const std::lock_guard lock(mutex_);
    retired_.frames += last.frames;
    retired_.failed_sources += last.failed_sources;
    if (next) {
      streams_[name] = next;
    } else {
      streams_.erase(name);
    }
  }
}

size_t Service::emptiest_replica(const ServedModel& model) const {
  std::vector<size_t> load(model.replicas());
  for (const auto& [name, stream] : streams_) {
    if (stream->replica < load.size() && !stream->is_over()) ++load[stream->replica];
  }
  return std::min_element(load.begin(), load.end()) - load.begin();
}

std::shared_ptr<ServedModel> Service::model(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  return found_in(models_, name, "model");
}

std::shared_ptr<ServedStream> Service::stream(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  return found_in(streams_, name, "stream");
}

std::vector<std::shared_ptr<ServedModel>> Service::models() const {
  const std::lock_guard lock(mutex_);
  return values_of(models_);
}

std::vector<std::shared_ptr<ServedStream>> Service::streams() const {
  const std::lock_guard lock(mutex_);
  return values_of(streams_);
}

bool Service::runs_streams() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(streams_, [](const auto& pair) { return !pair.second->is_over(); });
}

Summary Service::summary() const {
  std::unique_lock lock(mutex_);
  std::vector<Summary> summaries{retired_};
  const std::vector<std::shared_ptr<ServedStream>> all = values_of(streams_);
  lock.unlock();
  for (const auto& stream : all) summaries.push_back(stream->summary());
  return combine(summaries, true);
}

}  // namespace darter::serve
