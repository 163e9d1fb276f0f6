#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "config/pipeline_file.h"

namespace darter::media {
class Duplex;
}

namespace darter::serve {

// Publishes with MQTT 3.1.1 at QoS 1. A message stays in the queue until the broker has acknowledged it, so
// it arrives at least once, in order, unless the queue overflows. Any thread may call it.
class MqttPublisher {
 public:
  struct Message {
    std::string topic, payload;
  };
  struct Tally {
    int64_t published = 0, dropped = 0, queued = 0;
    bool connected = false;
  };

  explicit MqttPublisher(config::MqttSettings settings);
  // Gives the queue a few seconds to empty, and says what was lost.
  ~MqttPublisher();

  // What is queued goes to the new broker.
  void change(config::MqttSettings settings);
  // Under the configured topic. It never waits: a full queue drops its oldest.
  void publish(const std::string& subtopic, std::string payload);
  Tally tally() const;

 private:
  void keep_connected();
  void send_queue(media::Duplex& broker);

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  config::MqttSettings settings_;
  std::deque<Message> queue_;
  int64_t first_number_ = 0;  // Of the queue's front, among all messages.
  Tally tally_;
  bool closing_ = false;
  std::atomic<bool> hang_up_ = false;
  std::thread thread_;
};

// Sixteen hexadecimal digits.
std::string random_name();

}  // namespace darter::serve
