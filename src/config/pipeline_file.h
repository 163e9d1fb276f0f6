// The file that `darter run --config` and `darter serve --config` read.
#pragma once

#include <optional>

#include "config/stream_entry.h"

namespace darter::config {

struct ModelEntry {
  std::string name, path;
  PipelineOptions options;       // With its second models.
  bool is_for_pictures = false;  // It has a key that means nothing for bare tensors.
  std::string keys;              // As JSON, with those of its second models, to tell whether it has changed.
};

struct MqttSettings {
  bool tls = false;
  std::string host;   // With the port.
  std::string login;  // NAME:PASSWORD as the URL has it.
  std::string username, password, client_id, ca_file;
  std::string topic = "darter";
  bool tls_verify = true;
  size_t queue = 10'000;

  bool operator==(const MqttSettings&) const = default;
};

struct SnapshotSettings {
  std::string folder;
  int64_t quota = 1'000'000'000;  // Bytes.

  bool operator==(const SnapshotSettings&) const = default;
};

struct PipelineFile {
  std::vector<ModelEntry> models;
  std::vector<StreamEntry> streams;
  std::optional<MqttSettings> mqtt;
  std::optional<SnapshotSettings> snapshots;
  StreamContext context;  // For further streams.
};

// What the command line adds.
struct Invocation {
  std::string file;                 // It may be empty.
  std::vector<std::string> models;  // Paths. Each is named after its stem.
  RunOptions defaults;
  Settings flags;  // They win over the file's keys.
};

// An error names the file and the line.
PipelineFile read_pipeline_file(const Invocation& invocation);
// From the file's text. `invocation.file` only says where paths start.
PipelineFile parse_pipeline_file(std::string_view content, const Invocation& invocation);

}  // namespace darter::config
