#include "serve/events/outlets.h"

#include "base/format.h"
#include "darter/image.h"
#include "serve/http/message.h"
#include "serve/log.h"
#include "serve/metrics.h"

namespace darter::serve {

void Outlets::configure(const config::PipelineFile& file) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<Album> album = album_;
  std::shared_ptr<MqttPublisher> publisher = publisher_;
  lock.unlock();

  if (!file.snapshots) album.reset();
  if (file.snapshots && (!album || album->settings != *file.snapshots))
    album = std::make_shared<Album>(*file.snapshots);
  if (!file.mqtt) publisher.reset();
  if (publisher) publisher->change(*file.mqtt);
  if (file.mqtt && !publisher) publisher = std::make_shared<MqttPublisher>(*file.mqtt);

  // The old publisher may take seconds to go, which the streams must not wait for.
  lock.lock();
  album_.swap(album);
  publisher_.swap(publisher);
  lock.unlock();
}

void Outlets::report(const Result& result, const config::StreamEntry& stream, Run& run) {
  if (result.events.empty()) return;
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Album> album = album_;
  const std::shared_ptr<MqttPublisher> publisher = publisher_;
  lock.unlock();

  const std::string snapshot = album && stream.saves_snapshots ? save_snapshot(*album, stream.name, run) : "";
  if (!publisher) return;
  // Through the result's own line, so that an event has the same members in both.
  Result brief{.frame = result.frame, .time = result.time, .events = result.events, .counts = result.counts};
  brief.wall_time = result.wall_time;
  const config::Node line = config::parse_json(to_json(brief));
  const std::string topic = percent_encoded(stream.name, "/+#") + "/events";
  for (config::Node event : line.find("events")->items) {
    event.set("stream", stream.name);
    for (const char* key : {"frame", "time", "wall_time", "counts"}) {
      if (const config::Node* value = line.find(key)) event.set(key, *value);
    }
    if (!snapshot.empty()) event.set("snapshot", snapshot);
    event.set("id", text("{}-{}", id_prefix_, ++events_));
    publisher->publish(topic, config::to_json(event));
  }
}

// A full disk must not cost the event.
std::string Outlets::save_snapshot(Album& album, const std::string& stream, Run& run) {
  try {
    const std::optional<Tensor> picture = run.snapshot();
    if (!picture) fail("the stream has no picture");
    std::string name = album.save(stream, to_jpeg(*picture));
    ++saved_;
    saving_fails_ = false;
    return name;
  } catch (const Error& error) {
    ++unsaved_;
    if (!saving_fails_.exchange(true))
      log_line(text("warning: {}: no snapshot was saved: {}", stream, error.what()));
    return "";
  }
}

std::string Outlets::metrics() const {
  const std::lock_guard lock(mutex_);
  std::string page;
  if (publisher_) {
    const MqttPublisher::Tally tally = publisher_->tally();
    page +=
        metric("mqtt_published_total", "counter", "Events that the broker acknowledged.", tally.published) +
        metric("mqtt_dropped_total", "counter", "Events that a full queue dropped.", tally.dropped) +
        metric("mqtt_queued", "gauge", "Events that wait for the broker.", tally.queued) +
        metric("mqtt_connected", "gauge", "Whether the broker is connected.", tally.connected);
  }
  if (album_) {
    page += metric("snapshots_total", "counter", "Snapshots of events that were saved.", saved_) +
            metric("snapshots_failed_total", "counter", "Snapshots that could not be saved.", unsaved_);
  }
  return page;
}

}  // namespace darter::serve
