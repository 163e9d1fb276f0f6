#include "serve/streams/audience.h"

#include "base/format.h"

namespace darter::serve {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMostBytesBehind = 4 << 20;

}  // namespace

std::shared_ptr<Audience::Listener> Audience::join() {
  const std::lock_guard lock(mutex_);
  listeners_.remove_if([](const std::weak_ptr<Listener>& listener) { return listener.expired(); });
  auto listener = std::make_shared<Listener>(Listener{.dismissed = over_});
  listeners_.push_back(listener);
  return listener;
}

void Audience::send_to(Listener& listener, const SendMore& send) {
  // Proxies close a connection that is silent for long.
  constexpr int kQuietTurns = 50;
  for (int quiet = 0;;) {
    std::unique_lock lock(mutex_);
    told_.wait_for(lock, 200ms, [&] { return listener.dismissed || !listener.lines.empty(); });
    const Listener taken = std::exchange(listener, {.dismissed = listener.dismissed});
    lock.unlock();
    std::string events = taken.dropped > 0 ? text(": dropped {}\n\n", taken.dropped) : "";
    for (const auto& line : taken.lines) events += *line;
    quiet = events.empty() ? quiet + 1 : 0;
    if (quiet % kQuietTurns == kQuietTurns - 1) events = ":\n\n";
    if (!send(events) || taken.dismissed) return;
  }
}

void Audience::tell(const Result& result) {
  std::unique_lock lock(mutex_);
  listeners_.remove_if([](const std::weak_ptr<Listener>& listener) { return listener.expired(); });
  if (listeners_.empty()) return;
  lock.unlock();
  const auto line = std::make_shared<const std::string>("data: " + to_json(result) + "\n\n");
  lock.lock();
  for (const std::weak_ptr<Listener>& each : listeners_) {
    const std::shared_ptr<Listener> listener = each.lock();
    if (!listener) continue;
    for (; listener->bytes > kMostBytesBehind; ++listener->dropped) {
      listener->bytes -= listener->lines.front()->size();
      listener->lines.pop_front();
    }
    listener->lines.push_back(line);
    listener->bytes += line->size();
  }
  told_.notify_all();
}

void Audience::set_over(bool over) {
  const std::lock_guard lock(mutex_);
  over_ = over;
  if (!over) return;
  for (const std::weak_ptr<Listener>& each : listeners_) {
    if (const std::shared_ptr<Listener> listener = each.lock()) listener->dismissed = true;
  }
  told_.notify_all();
}

}  // namespace darter::serve
