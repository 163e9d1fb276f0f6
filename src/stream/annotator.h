#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "base/picture.h"
#include "media/video/writer.h"
#include "stream/entry.h"

namespace darter::stream {

// Writes each source again with its results drawn in. Any thread may call it.
class Annotator {
 public:
  // `target` is a file if it has an image's or a video's extension, and otherwise a folder, which is created.
  Annotator(const std::string& target, const std::vector<Entry>& entries);

  // The picture is in host memory. `still` says that it is the only one of its source.
  void write(size_t source, bool still, const Picture& picture, const Result& result);
  void end_source(size_t source);
  // Completes the videos. Nothing is written after it.
  void close();

 private:
  std::string path_of(size_t source, bool still) const;

  std::mutex mutex_;
  const std::vector<Entry>& entries_;
  std::string single_file_;
  std::vector<std::string> stems_;                       // Each source's output, less the extension.
  std::set<std::pair<uint64_t, uint64_t>> input_files_;  // By device and inode.
  std::map<size_t, media::VideoWriter> videos_;
  bool closed_ = false;
};

}  // namespace darter::stream
