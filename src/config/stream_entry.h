#pragma once

#include "config/settings.h"

namespace darter::config {

// One member of `streams`, from the pipeline file or the API.
struct StreamEntry {
  std::string name, source, model;
  RunOptions options;
  bool saves_snapshots = true;  // Of its events, if the file names a folder for them.
  // Its keys as they were understood, with the password. Reading it again gives the same entry.
  Node keys;

  // The keys without the source's secrets.
  Node shown() const;
};

// What an entry is read against.
struct StreamContext {
  std::string folder;  // Where relative paths start.
  std::vector<std::string> models;
  std::string default_model;  // Empty if each stream must name its own.
  RunOptions defaults;
  Settings flags;  // They win over the keys.
};

StreamEntry read_stream(const Node& member, const StreamContext& context);

// The options that are keys of a stream, besides source, model, lines, zones and snapshots.
options::Table stream_keys(RunOptions& options);

// Whether it is UTF-8 without control characters or non-characters, for which an MQTT broker would hang up.
bool is_plain_text(const std::string& name);
// Fails unless the member's key can name a `kind` of thing in an address, a topic and a metric.
void check_name(const Node& member, const char* kind);

}  // namespace darter::config
