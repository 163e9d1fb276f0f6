#include "stream/trace.h"

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "base/format.h"

namespace darter::stream {

Trace::Trace(std::string path, media::Clock::time_point start, size_t limit)
    : path_(std::move(path)), start_(start), limit_(limit) {
  begin_file();
  check();
  // A pipe or a device fills no disk, and must keep its name.
  if (std::error_code ignored;
      !std::filesystem::is_regular_file(std::filesystem::symlink_status(path_, ignored)))
    limit_ = SIZE_MAX;
}

void Trace::begin_file() {
  file_ = std::fopen(path_.c_str(), "we");
  if (!file_) error_ = errno;
  written_ = 0;
  named_rows_.clear();
  write(R"([{"ph":"M","pid":1,"name":"process_name","args":{"name":"darter"}})");
}

void Trace::end_file() {
  write("]\n");
  if (file_ && std::fclose(std::exchange(file_, nullptr)) != 0) error_ = errno;
}

Trace::~Trace() {
  if (file_) std::fclose(file_);
}

void Trace::write(const std::string& event) {
  if (file_ && std::fputs(event.c_str(), file_) == EOF) error_ = errno;
  written_ += event.size();
}

void Trace::check() const {
  if (error_ != 0) fail("cannot write the trace {}: {}", path_, std::generic_category().message(error_));
}

void Trace::add(const char* name, int row, const char* row_name, media::Clock::time_point start,
                media::Seconds length, int frames) {
  if (file_ && written_ >= limit_) {
    end_file();
    if (std::rename(path_.c_str(), (path_ + ".1").c_str()) != 0) error_ = errno;
    begin_file();
  }
  if (named_rows_.insert(row).second) {
    write(",\n" + text(R"({{"ph":"M","pid":1,"tid":{},"name":"thread_name","args":{{"name":"{}"}}}})", row,
                       row_name));
  }
  constexpr double kMicroseconds = 1e6;
  write(",\n" +
        text(R"({{"ph":"X","pid":1,"tid":{},"name":"{}","ts":{:.1f},"dur":{:.1f},"args":{{"frames":{}}}}})",
             row, name, media::Seconds(start - start_).count() * kMicroseconds,
             length.count() * kMicroseconds, frames));
}

void Trace::close() {
  end_file();
  check();
}

}  // namespace darter::stream
