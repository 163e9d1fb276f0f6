#pragma once

#include "serve/events/album.h"
#include "serve/events/mqtt.h"

namespace darter::serve {

// Where events go: to the pipeline file's broker, and as pictures into its folder. Any thread may call it.
class Outlets {
 public:
  // If it fails, nothing has changed.
  void configure(const config::PipelineFile& file);

  // `run` is the result's, and must keep snapshots if the stream saves them.
  void report(const Result& result, const config::StreamEntry& stream, Run& run);
  // In Prometheus's text format.
  std::string metrics() const;

 private:
  std::string save_snapshot(Album& album, const std::string& stream, Run& run);

  mutable std::mutex mutex_;
  std::shared_ptr<MqttPublisher> publisher_;
  std::shared_ptr<Album> album_;
  const std::string id_prefix_ = random_name();
  std::atomic<int64_t> events_ = 0, saved_ = 0, unsaved_ = 0;
  std::atomic<bool> saving_fails_ = false;
};

}  // namespace darter::serve
