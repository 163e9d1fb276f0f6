#pragma once

#include <deque>
#include <mutex>

#include "config/pipeline_file.h"

namespace darter::serve {

// A folder of snapshots that stays under its quota by deleting the oldest, also those of earlier runs. It
// touches no file that it did not name. Any thread may call it.
class Album {
 public:
  // Creates the folder.
  explicit Album(config::SnapshotSettings album_settings);

  const config::SnapshotSettings settings;

  // Gives the file's name within the folder.
  std::string save(const std::string& stream, const std::string& jpeg);

 private:
  struct File {
    std::string name;
    int64_t bytes = 0;
  };
  void make_room(int64_t bytes);

  std::mutex mutex_;
  std::deque<File> files_;  // The oldest first.
  int64_t bytes_ = 0, last_microsecond_ = 0;
};

}  // namespace darter::serve
