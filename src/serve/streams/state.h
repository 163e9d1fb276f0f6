#pragma once

#include <map>
#include <optional>

#include "config/node.h"
#include "serve/http/socket.h"

namespace darter::serve {

// What the API did to one stream.
struct StreamChange {
  std::optional<config::Node> entry;  // Absent if the stream was removed.
  // The pipeline file's entry at the time, without secrets; null if it had none. The change holds until that
  // entry is edited.
  config::Node replaces;
};
using StreamChanges = std::map<std::string, StreamChange>;

// The folder of --state, which one server at a time may use.
class StateFolder {
 public:
  // Creates it.
  explicit StateFolder(const std::string& path);

  // Fails on a file that it cannot read, rather than let it be overwritten.
  StreamChanges load() const;
  // Whenever the process or the power goes, the file is the old one or the new one.
  void save(const StreamChanges& changes) const;

 private:
  const std::string file_;
  Descriptor folder_;
};

}  // namespace darter::serve
