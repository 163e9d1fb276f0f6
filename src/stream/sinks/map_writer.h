#pragma once

#include "stream/sinks/output_files.h"

namespace darter::stream {

// Writes depth maps and the pictures that models make into RunOptions::output_dir.
class MapWriter : public OutputFiles {
 public:
  MapWriter(const RunOptions& options, const std::vector<EntryPointer>& sources, Workshop workshop)
      : OutputFiles(options.output_dir, false, options.name, sources, workshop) {}

  void write(const Item& item, Result& result) override;

 private:
  // `ending` tells the answers of second models apart.
  void write_files(const Item& item, Result& result, const std::string& ending);
};

}  // namespace darter::stream
