#include "stream/sinks/output_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <utility>

#include "base/format.h"

namespace darter::stream {
namespace {

std::optional<std::pair<uint64_t, uint64_t>> identity_of(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return std::pair<uint64_t, uint64_t>(status.st_dev, status.st_ino);
}

std::string stem_of(const media::Location& location) {
  if (location.name == "-") return "stdin";
  if (!location.on_network()) {
    const std::string stem = std::filesystem::path(location.name).stem();
    return stem.empty() ? "image" : stem;
  }
  // The host, port and path.
  constexpr size_t kLongest = 100;
  std::string stem = location.name.substr(location.name.find("://") + 3);
  stem = stem.substr(0, stem.find('?'));
  stem = stem.substr(stem.rfind('@') + 1, kLongest);
  for (char& letter : stem) {
    if (!std::isalnum(static_cast<unsigned char>(letter))) letter = '_';
  }
  return stem;
}

// As in "door.mp4" to "door-2.mp4".
std::string numbered(const std::string& path, int64_t number) {
  const size_t dot = path.rfind('.');
  return text("{}-{}{}", path.substr(0, dot), number, path.substr(dot));
}

}  // namespace

OutputFiles::OutputFiles(const std::string& target, bool is_file, std::string name,
                         const std::vector<EntryPointer>& sources, Workshop workshop)
    : workshop_(workshop), name_(sources.size() == 1 ? std::move(name) : "") {
  for (const EntryPointer& source : sources) {
    if (const auto identity = identity_of(source->location.address)) input_files_.insert(*identity);
  }
  std::error_code error;
  const std::filesystem::path folder = is_file ? std::filesystem::path(target).parent_path() : target.c_str();
  if (is_file && sources.size() > 1) {
    fail("cannot annotate {} sources into the one file {}; name a folder", sources.size(), target);
  }
  if (!folder.empty()) std::filesystem::create_directories(folder, error);
  if (error) fail("cannot create the folder {}: {}", folder.native(), error.message());
  (is_file ? single_file_ : folder_) = target;
}

void OutputFiles::open_source(const Entry& source) {
  if (folder_.empty()) return;
  const std::lock_guard lock(mutex_);
  std::string stem = name_.empty() ? stem_of(source.location) : name_;
  std::replace(stem.begin(), stem.end(), '/', '_');
  while (!taken_stems_.insert(stem).second) stem += text("-{}", source.id + 1);
  stems_[source.id] = std::filesystem::path(folder_) / stem;
}

std::string OutputFiles::picture_path(const Item& item, bool lossless) const {
  const bool is_picture = item.kind == Item::Kind::picture;
  std::string path = single_file_;
  if (path.empty()) {
    const std::string& name = item.source->location.name;
    path = stems_.at(item.source->id) + "." +
           (!is_picture                                 ? "mp4"
            : !lossless && media::is_image_output(name) ? media::extension_of(name)
                                                        : "png");
  }
  if (is_picture && item.number > 0 && media::is_image_output(path)) path = numbered(path, item.number + 1);
  // What a camera filmed cannot be made again, so a restart must not write over it.
  if (item.kind == Item::Kind::live && media::is_video_output(path)) {
    const std::string first = path;
    std::error_code ignored;
    for (int number = 2; std::filesystem::is_regular_file(path, ignored); ++number)
      path = numbered(first, number);
  }
  return unless_a_source(path);
}

std::string OutputFiles::unless_a_source(const std::string& path) const {
  const auto identity = identity_of(path);
  if (identity && input_files_.contains(*identity)) {
    fail("writing there would overwrite the source {}; name another place", path);
  }
  return path;
}

std::string OutputFiles::path_for(const Item& item, const std::string& ending) {
  const std::lock_guard lock(mutex_);
  const bool is_alone = item.kind == Item::Kind::picture && item.number == 0;
  return unless_a_source(stems_.at(item.source->id) + (is_alone ? "" : text("-{:06}", item.number)) + ending);
}

std::string OutputFiles::write_picture(const Item& item, double time, bool lossless, Drawing drawing) {
  std::unique_lock lock(mutex_);
  if (closed_) return "";
  auto video = videos_.find(item.source->id);
  if (video == videos_.end()) {
    std::string path = picture_path(item, lossless);
    if (media::is_image_output(path)) {
      if (item.number > 0 && item.kind != Item::Kind::picture)
        fail("cannot annotate the video {} into the image {}; name an .mp4 file", item.source->location.name,
             path);
      // The future keeps its task for as long as the result waits, so the task lets go of the frame.
      const auto task = std::make_shared<std::packaged_task<void()>>(
          [path, make = std::move(drawing.make), place = workshop_.scheduler.hold(item)]() mutable {
            const std::shared_ptr<void> held = std::move(place);
            media::write_image(path, view_of(std::exchange(make, {})()));
          });
      stills_[item.source->id] = task->get_future();
      painters_->post([task] { (*task)(); });
      return path;
    }
    video = videos_.emplace(item.source->id, std::make_shared<Recorder>(path)).first;
  }
  const std::shared_ptr<Recorder> recorder = video->second;
  // Each further thread needs frames to be waiting, two thirds of a stretch on average.
  constexpr size_t kMostThreads = 8, kMostBytes = size_t{384} << 20, kFewestLive = 8;
  const size_t threads = std::clamp<size_t>(workshop_.cores / videos_.size(), 1, kMostThreads);
  const size_t allowed = std::min((threads - 1) * Recorder::kStretchFrames * 2 / 3,
                                  kMostBytes / (size_t{3} * drawing.width * drawing.height / 2 + 1));
  lock.unlock();
  const size_t backlog = recorder->backlog();
  if (item.kind != Item::Kind::live) {
    recorder->add(time, std::move(drawing), backlog >= allowed ? workshop_.scheduler.hold(item) : nullptr);
  } else if (backlog < std::max(allowed, kFewestLive)) {
    recorder->add(time, std::move(drawing), nullptr);
  }
  return recorder->path();
}

std::shared_future<void> OutputFiles::take_unfinished(const Entry& source) {
  const std::lock_guard lock(mutex_);
  auto still = stills_.extract(source.id);
  return still ? std::move(still.mapped()) : std::shared_future<void>();
}

void OutputFiles::end_source(const Entry& source) {
  std::unique_lock lock(mutex_);
  const auto video = videos_.find(source.id);
  if (video == videos_.end()) return;
  const std::shared_ptr<Recorder> recorder = video->second;
  lock.unlock();
  recorder->finish();
  lock.lock();
  videos_.erase(source.id);
}

void OutputFiles::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  painters_.reset();
  // One video that fails must not leave the others unfinished.
  std::string failure;
  for (const auto& [source, video] : videos_) {
    try {
      video->finish();
    } catch (const Error& error) {
      failure = error.what();
    }
  }
  videos_.clear();
  if (!failure.empty()) throw Error(failure);
}

}  // namespace darter::stream
