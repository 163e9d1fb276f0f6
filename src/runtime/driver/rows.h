#pragma once

#include "runtime/driver/memory.h"

namespace darter::runtime {

// The rows that a loop's iterations give, each copied once.
class Rows {
 public:
  explicit Rows(Memory& memory) : memory_(memory) {}

  // `expected` is how many such parts are likely to come, with this one.
  void append(const Array& part, int64_t expected);
  Array all() const { return room_ ? room_.rows(0, count_) : room_; }

  // Writes a part as if `skipped` others had been appended before it, and counts none of them. Threads may
  // call it at once. False unless it is like the last part that was appended, and there is room.
  bool write_ahead(const Array& part, int64_t skipped) const;
  void count_written(int64_t parts) { count_ += parts * last_rows_; }

 private:
  void grow(int64_t rows);

  Memory& memory_;
  Array room_;
  int64_t count_ = 0, last_rows_ = 0;
};

}  // namespace darter::runtime
