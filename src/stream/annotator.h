#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <unordered_set>
#include <vector>

#include "media/video/writer.h"
#include "stream/work.h"

namespace darter::stream {

// Writes each source again with its results drawn in. The frames must be in host memory.
class Annotator : public Sink {
 public:
  // `target` is a file if it has an image's or a video's extension, and otherwise a folder, which is created.
  // None of the `sources` is ever overwritten.
  Annotator(const std::string& target, const std::vector<EntryPointer>& sources);

  void open_source(const Entry& source) override;
  void write(const Item& item, const Result& result) override;
  void end_source(const Entry& source) override;
  // Completes the videos.
  void close() override;

 private:
  std::string path_of(const Item& item) const;

  std::mutex mutex_;
  std::string single_file_, folder_;
  std::unordered_set<std::string> taken_stems_;
  std::map<size_t, std::string> stems_;                  // Each source's output, less the extension.
  std::set<std::pair<uint64_t, uint64_t>> input_files_;  // By device and inode.
  std::map<size_t, media::VideoWriter> videos_;
  bool closed_ = false;
};

}  // namespace darter::stream
