#include "serve/events/mqtt.h"

#include <algorithm>
#include <array>
#include <random>

#include "base/format.h"
#include "media/sources/duplex.h"
#include "serve/http/message.h"
#include "serve/log.h"

namespace darter::serve {
namespace {

using namespace std::chrono_literals;

// The first byte of each packet, from the specification's section 2.2.
constexpr char kConnect = 0x10, kConnected = 0x20, kPublishAtLeastOnce = 0x32, kAcknowledged = 0x40;
constexpr char kPing = static_cast<char>(0xc0), kPong = static_cast<char>(0xd0),
               kDisconnect = static_cast<char>(0xe0);

constexpr int kKeepAliveSeconds = 30;
// Messages sent before their acknowledgements are read. Brokers commonly allow 20.
constexpr size_t kWindow = 20;

std::string two_bytes(size_t value) { return {static_cast<char>(value >> 8), static_cast<char>(value)}; }
std::string with_length(const std::string& bytes) { return two_bytes(bytes.size()) + bytes; }

std::string packet(char type, const std::string& content = "") {
  std::string bytes(1, type);
  size_t length = content.size();
  for (; length >= 0x80; length >>= 7) bytes += static_cast<char>(length | 0x80);
  return bytes + static_cast<char>(length) + content;
}

void log_in(media::Duplex& broker, const config::MqttSettings& settings) {
  constexpr char kLevel = 4, kCleanSession = 0x02, kHasPassword = 0x40, kHasName = static_cast<char>(0x80);
  const std::string& login = settings.login;
  const size_t colon = std::min(login.find(':'), login.size());
  const std::string name =
      settings.username.empty() ? percent_decoded(login.substr(0, colon)) : settings.username;
  const std::string password =
      settings.password.empty() ? percent_decoded(login.substr(colon).erase(0, 1)) : settings.password;
  const bool has_name = !name.empty() || !password.empty();
  const char flags = kCleanSession | (has_name ? kHasName : 0) | (password.empty() ? 0 : kHasPassword);
  std::string content =
      with_length("MQTT") + kLevel + flags + two_bytes(kKeepAliveSeconds) +
      with_length(settings.client_id.empty() ? "darter" + random_name() : settings.client_id);
  if (has_name) content += with_length(name);
  if (!password.empty()) content += with_length(password);
  broker.write(packet(kConnect, content));

  const std::string answer = broker.read(4);
  constexpr std::array kRefusals{"it does not speak MQTT 3.1.1", "it refuses the client_id",
                                 "it is unavailable", "it refuses the name or password",
                                 "it refuses the name or password"};
  const auto code = static_cast<uint8_t>(answer[3]);
  if (answer[0] != kConnected || code > kRefusals.size()) fail("it is no MQTT broker");
  if (code != 0) fail("{}", kRefusals[code - 1]);
}

}  // namespace

std::string random_name() {
  std::random_device source;
  return text("{:08x}{:08x}", source(), source());
}

MqttPublisher::MqttPublisher(config::MqttSettings settings)
    : settings_(std::move(settings)), thread_([this] { keep_connected(); }) {}

MqttPublisher::~MqttPublisher() {
  std::unique_lock lock(mutex_);
  // The time starts again for as long as messages leave.
  for (int64_t published = -1;
       !queue_.empty() && std::exchange(published, tally_.published) != tally_.published;)
    changed_.wait_for(lock, 3s, [&] { return queue_.empty(); });
  closing_ = true;
  hang_up_ = !queue_.empty() || !tally_.connected;
  changed_.notify_all();
  lock.unlock();
  thread_.join();
  if (const size_t lost = queue_.size() + tally_.dropped)
    log_line(text("warning: mqtt: events that did not reach the broker: {}", lost));
}

void MqttPublisher::change(config::MqttSettings settings) {
  const std::lock_guard lock(mutex_);
  if (settings == settings_) return;
  settings_ = std::move(settings);
  hang_up_ = true;
  changed_.notify_all();
}

void MqttPublisher::publish(const std::string& subtopic, std::string payload) {
  const std::lock_guard lock(mutex_);
  for (; queue_.size() >= settings_.queue; ++first_number_) {
    queue_.pop_front();
    if (tally_.dropped++ == 0) log_line("warning: mqtt: the queue is full, so the oldest events are dropped");
  }
  queue_.push_back({settings_.topic + "/" + subtopic, std::move(payload)});
  changed_.notify_all();
}

MqttPublisher::Tally MqttPublisher::tally() const {
  const std::lock_guard lock(mutex_);
  Tally tally = tally_;
  tally.queued = std::ssize(queue_);
  return tally;
}

void MqttPublisher::keep_connected() {
  std::string trouble;
  std::unique_lock lock(mutex_);
  for (auto pause = 100ms; !closing_; pause = std::min(2 * pause, 1000ms)) {
    const config::MqttSettings settings = settings_;
    hang_up_ = false;
    lock.unlock();
    try {
      media::Duplex broker(settings.host, settings.tls,
                           {10s, settings.tls_verify, settings.ca_file, &hang_up_});
      log_in(broker, settings);
      log_line(text("mqtt: connected to {}", settings.host));
      trouble.clear();
      pause = 100ms;
      send_queue(broker);
      broker.write(packet(kDisconnect));
    } catch (const std::exception& error) {
      if (!hang_up_ && std::exchange(trouble, error.what()) != error.what())
        log_line(text("warning: mqtt: {} is down ({}); reconnecting", settings.host, trouble));
    }
    lock.lock();
    tally_.connected = false;
    changed_.wait_for(lock, pause, [&] { return closing_ || hang_up_; });
  }
}

void MqttPublisher::send_queue(media::Duplex& broker) {
  std::unique_lock lock(mutex_);
  tally_.connected = true;
  for (;;) {
    changed_.wait_for(lock, 5s, [&] { return closing_ || hang_up_ || !queue_.empty(); });
    if (closing_ || hang_up_) return;
    const int64_t first = first_number_;
    const size_t count = std::min(queue_.size(), kWindow);
    std::string packets = count == 0 ? packet(kPing) : "";
    for (size_t i = 0; i < count; ++i)
      packets +=
          packet(kPublishAtLeastOnce, with_length(queue_[i].topic) + two_bytes(i + 1) + queue_[i].payload);
    lock.unlock();

    broker.write(packets);
    if (count == 0 && broker.read(2) != packet(kPong)) fail("it did not answer a ping");
    for (size_t i = 0; i < count; ++i) {
      if (broker.read(4)[0] != kAcknowledged) fail("it did not acknowledge a message");
    }

    lock.lock();
    tally_.published += static_cast<int64_t>(count);
    // Those that a full queue dropped meanwhile did arrive.
    const int64_t end = first + static_cast<int64_t>(count);
    tally_.dropped -= std::min(first_number_, end) - first;
    for (; first_number_ < end; ++first_number_) queue_.pop_front();
    changed_.notify_all();
  }
}

}  // namespace darter::serve
