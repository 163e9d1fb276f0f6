#pragma once

#include <unistd.h>

#include <utility>

namespace darter {

// The process in which an object was made. A child of fork() has a copy of the object but none of its
// threads, so waiting for them, as a destructor does, would never end.
class Process {
 public:
  bool is_forked() const { return getpid() != id_; }

  // Leaks what a smart pointer owns, if this is a child.
  template <class Pointer>
  void abandon_in_child(Pointer& pointer) const {
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks)
    if (is_forked()) new Pointer(std::move(pointer));
  }

 private:
  pid_t id_ = getpid();
};

}  // namespace darter
