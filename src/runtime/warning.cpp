#include "runtime/warning.h"

#include <cstdio>
#include <mutex>

#include "darter/warning.h"

namespace darter {
namespace {

std::mutex mutex;
std::function<void(const std::string&)> handler;

}  // namespace

void set_warning_handler(std::function<void(const std::string&)> new_handler) {
  const std::lock_guard lock(mutex);
  handler = std::move(new_handler);
}

void runtime::warn(const std::string& message) {
  std::unique_lock lock(mutex);
  const auto current = handler;
  lock.unlock();
  if (current) return current(message);
  std::fprintf(stderr, "warning: %s\n", message.c_str());
}

}  // namespace darter
