#include "serve/events/album.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <chrono>
#include <ctime>
#include <filesystem>

#include "base/file.h"
#include "base/format.h"

namespace darter::serve {
namespace {

namespace fs = std::filesystem;

// As in 20260102T030405.678901Z-door.jpg, which sorts by time.
constexpr const char* kOwnNames = "2[0-9][0-9][0-9][01][0-9][0-3][0-9]T??????.??????Z-*.jpg";

std::string file_name(int64_t microsecond, std::string stream) {
  const time_t second = microsecond / 1'000'000;
  tm parts{};
  std::array<char, 32> date{};
  strftime(date.data(), date.size(), "%Y%m%dT%H%M%S", gmtime_r(&second, &parts));
  for (char& letter : stream) {
    const auto byte = static_cast<uint8_t>(letter);
    if (byte < 0x80 && !std::isalnum(byte) && letter != '-') letter = '_';
  }
  return text("{}.{:06}Z-{}.jpg", date.data(), microsecond % 1'000'000, stream);
}

}  // namespace

Album::Album(config::SnapshotSettings album_settings) : settings(std::move(album_settings)) {
  std::error_code error, ignored;
  fs::create_directories(settings.folder, error);
  if (error) fail("cannot create the folder {} for snapshots: {}", settings.folder, error.message());
  for (fs::directory_iterator entry(settings.folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (fnmatch(kOwnNames, name.c_str(), 0) != 0 || !entry->is_regular_file(ignored)) continue;
    bytes_ += files_.emplace_back(File{name, static_cast<int64_t>(entry->file_size(ignored))}).bytes;
  }
  if (error) fail("cannot list the snapshots in {}: {}", settings.folder, error.message());
  std::sort(files_.begin(), files_.end(), [](const File& a, const File& b) { return a.name < b.name; });
}

std::string Album::save(const std::string& stream, const std::string& jpeg) {
  const std::lock_guard lock(mutex_);
  const auto now = std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
  last_microsecond_ = std::max<int64_t>(now, last_microsecond_ + 1);
  const File file{file_name(last_microsecond_, stream), std::ssize(jpeg)};
  make_room(file.bytes);
  const fs::path path = fs::path(settings.folder) / file.name;
  try {
    write_file(path, {jpeg});
  } catch (const Error&) {
    std::error_code ignored;
    fs::remove(path, ignored);
    throw;
  }
  bytes_ += file.bytes;
  return files_.emplace_back(file).name;
}

void Album::make_room(int64_t bytes) {
  if (bytes > settings.quota) fail("a snapshot of {} bytes is larger than the whole quota", bytes);
  for (; bytes_ + bytes > settings.quota; files_.pop_front()) {
    std::error_code error;
    fs::remove(fs::path(settings.folder) / files_.front().name, error);
    if (error) fail("cannot delete the old snapshot {}: {}", files_.front().name, error.message());
    bytes_ -= files_.front().bytes;
  }
}

}  // namespace darter::serve
