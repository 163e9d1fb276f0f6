#pragma once

#include "stream/sinks/output_files.h"
#include "vision/draw/results.h"

namespace darter::stream {

// Writes each source again with its results drawn in. The frames must be in host memory.
class Annotator : public OutputFiles {
 public:
  // RunOptions::annotate is a file if it has an image's or a video's extension.
  Annotator(const RunOptions& options, const std::vector<EntryPointer>& sources, Workshop workshop);

  void write(const Item& item, Result& result) override;
  void end_source(const Entry& source) override;

 private:
  const TrackingOptions outlines_;
  std::mutex mutex_;
  std::map<size_t, vision::Overlay> overlays_;  // By source.
};

}  // namespace darter::stream
