#include "stream/annotator.h"

#include <sys/stat.h>

#include <cctype>
#include <filesystem>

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

// As in "door.mp4" to "door-2.mp4".
std::string numbered(const std::string& path, int64_t number) {
  const size_t dot = path.rfind('.');
  return text("{}-{}{}", path.substr(0, dot), number, path.substr(dot));
}

}  // namespace

Annotator::Annotator(const std::string& target, const std::vector<EntryPointer>& sources) {
  for (const EntryPointer& source : sources) {
    if (const auto identity = identity_of(source->location.address)) input_files_.insert(*identity);
  }
  std::error_code error;
  const bool is_file = media::is_image_output(target) || media::is_video_output(target);
  const std::filesystem::path folder = is_file ? std::filesystem::path(target).parent_path() : target.c_str();
  if (is_file && sources.size() > 1) {
    fail("cannot annotate {} sources into the one file {}; name a folder", sources.size(), target);
  }
  if (!folder.empty()) std::filesystem::create_directories(folder, error);
  if (error) fail("cannot create the folder {}: {}", folder.native(), error.message());
  (is_file ? single_file_ : folder_) = target;
}

void Annotator::open_source(const Entry& source) {
  if (folder_.empty()) return;
  const std::lock_guard lock(mutex_);
  std::string stem = stem_of(source.location);
  while (!taken_stems_.insert(stem).second) stem += text("-{}", source.id + 1);
  stems_[source.id] = std::filesystem::path(folder_) / stem;
}

std::string Annotator::path_of(const Item& item) const {
  const bool is_picture = item.kind == Item::Kind::picture;
  std::string path = single_file_;
  if (path.empty()) {
    const std::string& name = item.source->location.name;
    path = stems_.at(item.source->id) + "." +
           (!is_picture                    ? "mp4"
            : media::is_image_output(name) ? media::extension_of(name)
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
  const auto identity = identity_of(path);
  if (identity && input_files_.contains(*identity)) {
    fail("annotating would overwrite the source {}; name another place", path);
  }
  return path;
}

void Annotator::write(const Item& item, const Result& result) {
  const size_t source = item.source->id;
  vision::Canvas canvas = vision::to_canvas(item.frame.picture);
  vision::draw(result, canvas);
  const media::RgbView view{canvas.pixels.data(), canvas.width, canvas.height};

  const std::lock_guard lock(mutex_);
  if (closed_) return;
  auto video = videos_.find(source);
  if (video == videos_.end()) {
    const std::string path = path_of(item);
    if (media::is_image_output(path)) {
      if (result.frame > 0 && item.kind != Item::Kind::picture)
        fail("cannot annotate the video {} into the image {}; name an .mp4 file", result.source, path);
      media::write_image(path, view);
      return;
    }
    video = videos_.try_emplace(source, path, view.width, view.height).first;
  }
  video->second.write(view, result.time);
}

void Annotator::end_source(const Entry& source) {
  const std::lock_guard lock(mutex_);
  if (const auto video = videos_.extract(source.id)) video.mapped().close();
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
