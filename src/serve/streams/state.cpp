#include "serve/streams/state.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "base/file.h"
#include "base/format.h"
#include "config/settings.h"

namespace darter::serve {
namespace {

namespace fs = std::filesystem;
using config::Node;

constexpr int kVersion = 1;
constexpr size_t kLargestState = 64 << 20;

StreamChanges parse_state(const std::string& content) {
  if (content.size() > kLargestState) fail("it is beyond the limit of {} MiB", kLargestState >> 20);
  const Node root = config::parse_json(content);
  const Node *version = root.find("version"), *streams = root.find("streams");
  if (version && version->scalar != std::to_string(kVersion))
    fail("it has version {}, and this Darter reads version {}", version->scalar, kVersion);
  if (!version || !streams) fail("it is not the state of darter serve");
  StreamChanges changes;
  for (const Node& stream : config::members_of(*streams)) {
    const Node *entry = stream.find("entry"), *replaces = stream.find("replaces");
    if (!entry || !replaces) fail("the stream '{}' is incomplete", stream.key);
    changes[stream.key] = {entry->kind == Node::Kind::null ? std::nullopt : std::optional(*entry), *replaces};
  }
  return changes;
}

bool write_fully(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file, bytes.data(), bytes.size());
    if (count < 0) return false;
    bytes.remove_prefix(count);
  }
  return true;
}

}  // namespace

StateFolder::StateFolder(const std::string& path) : file_(fs::path(path) / "streams.json") {
  std::error_code error;
  if (fs::create_directories(path, error)) chmod(path.c_str(), S_IRWXU);
  if (error) fail("--state: cannot create the folder {}: {}", path, error.message());
  folder_ = Descriptor(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder_ || access(path.c_str(), W_OK) != 0)
    fail("--state: cannot write to the folder {}: {}", path, system_error_text());
  if (flock(folder_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    fail("--state: another server is using the folder {}", path);
}

StreamChanges StateFolder::load() const {
  if (access(file_.c_str(), F_OK) != 0 && errno == ENOENT) return {};
  const std::string content = read_file(file_, kLargestState);
  try {
    return parse_state(content);
  } catch (const Error& error) {
    fail("{}: {}; move it away to start without its streams", file_, error.what());
  }
}

void StateFolder::save(const StreamChanges& changes) const {
  Node streams = Node::map();
  for (const auto& [name, change] : changes)
    streams.items
        .emplace_back(Node::map({{"entry", change.entry.value_or(Node())}, {"replaces", change.replaces}}))
        .key = name;
  const std::string content =
      config::to_json(Node::map({{"version", kVersion}, {"streams", streams}})) + '\n';
  parse_state(content);  // A state past the reader's limits would keep the server from starting.

  const std::string draft = file_ + ".new";
  unlink(draft.c_str());
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file || !write_fully(file.get(), content) || fsync(file.get()) != 0 ||
      std::rename(draft.c_str(), file_.c_str()) != 0) {
    const std::string cause = system_error_text();
    unlink(draft.c_str());
    fail("cannot write {}: {}", file_, cause);
  }
  fsync(folder_.get());
}

}  // namespace darter::serve
