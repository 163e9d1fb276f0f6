#pragma once

#include <map>
#include <memory>
#include <mutex>

namespace darter {

// At most one living T for each key. It goes with its last user. Any thread may call this.
template <class Key, class T>
class Registry {
 public:
  template <class Make>
  std::shared_ptr<T> get(const Key& key, Make make) {
    const std::lock_guard lock(mutex_);
    std::weak_ptr<T>& entry = entries_[key];
    std::shared_ptr<T> value = entry.lock();
    if (!value) entry = value = make();
    return value;
  }

 private:
  std::mutex mutex_;
  std::map<Key, std::weak_ptr<T>> entries_;
};

}  // namespace darter
