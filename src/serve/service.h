#pragma once

#include "serve/streams/state.h"
#include "serve/streams/stream.h"

namespace darter::serve {

struct ServiceOptions {
  config::Invocation invocation;
  std::string state;                       // A folder, or empty.
  std::vector<std::string> media_folders;  // Where the API may open files.
  std::string ca_file;                     // For the streams that verify certificates and name none.
  size_t longest_queue = 256;
  int64_t max_pixels = 64'000'000;
};

// The models and streams that the server has: those of the pipeline file, as the API has changed them.
//
// Any thread may call it. Changes take turns, and never hold up those who only use a model or a stream.
class Service {
 public:
  explicit Service(ServiceOptions service_options);
  ~Service();

  const ServiceOptions options;

  // Reads the pipeline file again, and loads the models that have changed. If it fails, nothing has changed.
  void reload();

  // These two throw a Refusal for a name that is unknown.
  std::shared_ptr<ServedModel> model(const std::string& name) const;
  std::shared_ptr<ServedStream> stream(const std::string& name) const;
  std::vector<std::shared_ptr<ServedModel>> models() const;
  std::vector<std::shared_ptr<ServedStream>> streams() const;

  bool runs_streams() const;

  // The entry's key is the stream's name. Gives the stream, and whether it is new.
  std::pair<std::shared_ptr<ServedStream>, bool> put_stream(config::Node entry);
  void remove_stream(const std::string& name);

  // Of all streams together. Its totals include those that have gone.
  Summary summary() const;
  std::string outlet_metrics() const { return outlets_.metrics(); }

 private:
  using Models = std::map<std::string, std::shared_ptr<ServedModel>>;
  using Plans = std::map<std::string, std::optional<StreamPlan>>;  // Nothing removes the stream.

  Models load_models(const config::PipelineFile& file) const;
  Plans plan_streams(const config::PipelineFile& file, const Models& models,
                     const StreamChanges& changes) const;
  StreamPlan plan_stream(config::StreamEntry entry, const Models& models) const;
  void record(const std::string& name, std::optional<config::Node> entry);
  void carry_out(Plans plans);
  size_t emptiest_replica(const ServedModel& model) const;

  std::mutex change_mutex_;  // Held throughout a change. It guards the three below.
  std::optional<StateFolder> state_;
  config::PipelineFile file_;
  StreamChanges changes_;

  Outlets outlets_;
  mutable std::mutex mutex_;  // A change holds this too while it writes what is below.
  Models models_;
  std::map<std::string, std::shared_ptr<ServedStream>> streams_;
  Summary retired_;
};

}  // namespace darter::serve
