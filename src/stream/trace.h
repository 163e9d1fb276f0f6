#pragma once

#include <cstdio>
#include <string>
#include <unordered_set>

#include "media/frame.h"

namespace darter::stream {

// A timeline in the JSON array form of the Trace Event Format. It is written as it goes, so a long run takes
// no memory, and Perfetto also reads one that was never closed. A file that has grown to its limit is
// renamed to PATH.1, over the one before, and a new one is begun.
class Trace {
 public:
  static constexpr size_t kLargestFile = 64 << 20;

  Trace(std::string path, media::Clock::time_point start, size_t limit = kLargestFile);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  // The names need no escaping. Spans on one row must not overlap.
  void add(const char* name, int row, const char* row_name, media::Clock::time_point start,
           media::Seconds length, int frames);
  // Fails if a write has. add() never does, or a decoder's thread would blame its source.
  void check() const;
  void close();

 private:
  void begin_file();
  void end_file();
  void write(const std::string& event);

  std::string path_;
  media::Clock::time_point start_;
  size_t limit_, written_ = 0;
  std::FILE* file_ = nullptr;
  int error_ = 0;
  std::unordered_set<int> named_rows_;
};

}  // namespace darter::stream
