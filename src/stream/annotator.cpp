#include "stream/annotator.h"

#include <sys/stat.h>

#include <cctype>
#include <filesystem>
#include <unordered_set>

#include "base/format.h"
#include "vision/draw/results.h"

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

}  // namespace

Annotator::Annotator(const std::string& target, const std::vector<Entry>& entries) : entries_(entries) {
  for (const Entry& entry : entries) {
    if (const auto identity = identity_of(entry.location.address)) input_files_.insert(*identity);
  }
  std::error_code error;
  const bool is_file = media::is_image_output(target) || media::is_video_output(target);
  const std::filesystem::path folder = is_file ? std::filesystem::path(target).parent_path() : target.c_str();
  if (is_file && entries.size() > 1) {
    fail("cannot annotate {} sources into the one file {}; name a folder", entries.size(), target);
  }
  if (!folder.empty()) std::filesystem::create_directories(folder, error);
  if (error) fail("cannot create the folder {}: {}", folder.native(), error.message());
  if (is_file) {
    single_file_ = target;
    return;
  }

  std::unordered_set<std::string> taken;
  for (const Entry& entry : entries) {
    std::string stem = stem_of(entry.location);
    while (!taken.insert(stem).second) stem += text("-{}", stems_.size() + 1);
    stems_.push_back(folder / stem);
  }
}

std::string Annotator::path_of(size_t source, bool still) const {
  std::string path = single_file_;
  if (path.empty()) {
    const media::Location& location = entries_[source].location;
    const bool keeps_extension = media::is_image_output(location.name) && (still || location.on_network());
    const bool is_live = location.kind == media::Location::Kind::http;
    path = stems_[source] + "." +
           (keeps_extension && !is_live ? media::extension_of(location.name)
            : still                     ? "png"
                                        : "mp4");
  }
  const auto identity = identity_of(path);
  if (identity && input_files_.contains(*identity)) {
    fail("annotating would overwrite the source {}; name another place", path);
  }
  return path;
}

void Annotator::write(size_t source, bool still, const Picture& picture, const Result& result) {
  vision::Canvas canvas = vision::to_canvas(picture);
  vision::draw(result, canvas);
  const media::RgbView view{canvas.pixels.data(), canvas.width, canvas.height};

  const std::lock_guard lock(mutex_);
  if (closed_) return;
  auto video = videos_.find(source);
  if (video == videos_.end()) {
    const std::string path = path_of(source, still);
    if (media::is_image_output(path)) {
      if (result.frame > 0)
        fail("cannot annotate the video {} into the image {}; name an .mp4 file", result.source, path);
      media::write_image(path, view);
      return;
    }
    video = videos_.try_emplace(source, path, view.width, view.height).first;
  }
  video->second.write(view, result.time);
}

void Annotator::end_source(size_t source) {
  const std::lock_guard lock(mutex_);
  if (const auto video = videos_.extract(source)) video.mapped().close();
}

void Annotator::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  // One video that fails must not leave the others unfinished.
  std::string failure;
  for (auto& video : videos_) {
    try {
      video.second.close();
    } catch (const Error& error) {
      failure = error.what();
    }
  }
  videos_.clear();
  if (!failure.empty()) throw Error(failure);
}

}  // namespace darter::stream
