#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <unordered_set>
#include <vector>

#include "base/workers.h"
#include "stream/scheduler.h"
#include "stream/sinks/recorder.h"

namespace darter::stream {

// A file whose pictures are made too slowly is held back by its places in the scheduler, so that no other
// source waits for it.
struct Workshop {
  Scheduler& scheduler;
  int cores;
};

// A sink that writes a picture for each frame: a file for each still, and a video for each other source. The
// files are named after their sources, none of which is ever overwritten.
class OutputFiles : public Sink {
 public:
  void open_source(const Entry& source) override;
  std::shared_future<void> take_unfinished(const Entry& source) override;
  void end_source(const Entry& source) override;
  // Completes the files.
  void close() override;

 protected:
  // `target` is one file if `is_file`, and otherwise a folder, which is created. A lone source's
  // files take the run's `name`, if it has one.
  OutputFiles(const std::string& target, bool is_file, std::string name,
              const std::vector<EntryPointer>& sources, Workshop workshop);

  // Gives the file's path. The picture is made later and on another thread. A still goes into a
  // file of its source's kind, unless it is to be `lossless`.
  std::string write_picture(const Item& item, double time, bool lossless, Drawing drawing);
  // For a file that holds one frame's data, within the folder.
  std::string path_for(const Item& item, const std::string& ending);

 private:
  std::string picture_path(const Item& item, bool lossless) const;
  std::string unless_a_source(const std::string& path) const;

  const Workshop workshop_;
  std::mutex mutex_;
  std::string single_file_, folder_;
  const std::string name_;
  std::unordered_set<std::string> taken_stems_;
  std::map<size_t, std::string> stems_;                  // Each source's output, less the extension.
  std::set<std::pair<uint64_t, uint64_t>> input_files_;  // By device and inode.
  std::map<size_t, std::shared_ptr<Recorder>> videos_;
  std::map<size_t, std::shared_future<void>> stills_;  // By source, until they are taken.
  bool closed_ = false;
  std::optional<Workers> painters_{workshop_.cores};  // Of stills.
};

}  // namespace darter::stream
