#include "frames.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "base/format.h"
#include "base/shape.h"
#include "command.h"
#include "media/sources/location.h"

namespace darter::cli {
namespace {

// Neighbouring frames of a video say little more than one does.
constexpr double kFramesASecond = 2;
// How many frames are read for each one that is kept. That ends a long video, or a camera.
constexpr size_t kReadPerKept = 5;
constexpr int64_t kLongestSide = 2048;

// Each pixel is the mean of a rectangle of the frame's.
Tensor shrunk(const Tensor& frame, int64_t down, int64_t across) {
  const int64_t width = frame.shape()[1];
  Tensor result(DType::u8, {frame.shape()[0] / down, width / across, 3});
  const auto* from = static_cast<const uint8_t*>(frame.data());
  auto* to = static_cast<uint8_t*>(result.data());
  for (int64_t i = 0; i < result.size(); ++i) {
    const int64_t row = i / 3 / result.shape()[1] * down, column = i / 3 % result.shape()[1] * across;
    int64_t sum = down * across / 2;
    for (int64_t y = row; y < row + down; ++y) {
      for (int64_t x = column; x < column + across; ++x) sum += from[(y * width + x) * 3 + i % 3];
    }
    to[i] = static_cast<uint8_t>(sum / (down * across));
  }
  return result;
}

// A large folder is thinned out before anything in it is decoded.
std::vector<Source> thinned(const std::vector<std::string>& names, size_t most, std::mt19937& random) {
  std::vector<Source> sources;
  for (const std::string& name : names) {
    std::vector<std::string> files;
    if (media::locate(name).kind == media::Location::Kind::folder) files = media::list_folder(name).media;
    if (files.size() <= most) {
      sources.emplace_back(name);
    } else {
      std::sample(files.begin(), files.end(), std::back_inserter(sources), most, random);
    }
  }
  std::ranges::shuffle(sources, random);
  return sources;
}

}  // namespace

std::vector<Tensor> gather_frames(Pipeline& pipeline, const std::vector<std::string>& sources, size_t most,
                                  int& failures) {
  constexpr Seconds kLongestSilence{60};
  std::mt19937 random(1);
  Run run = pipeline.run(thinned(sources, most, random), {.fps = kFramesASecond, .keep_images = true});
  std::vector<Tensor> frames;
  for (size_t read = 0; read < most * kReadPerKept && run.wait(kLongestSilence); ++read) {
    const std::optional<Result> result = run.next();
    if (!result) break;
    // Every frame so far has had the same chance of being kept.
    const size_t place = read < most ? read : random() % (read + 1);
    if (place >= most) continue;
    frames.resize(std::max(frames.size(), place + 1));
    const int64_t factor = std::min<int64_t>(
        {ceil_div(std::max(result->width, result->height), kLongestSide), result->width, result->height});
    frames[place] = factor > 1 ? shrunk(result->image, factor, factor) : result->image;
  }
  for (const Notice& notice : run.take_notices()) {
    note(text("{}: {}", notice.source, notice.message));
    failures += notice.failed ? 1 : 0;
  }
  std::ranges::shuffle(frames, random);
  return frames;
}

void warn_of_narrow_choice(const std::vector<Tensor>& frames) {
  constexpr size_t kEnough = 64;
  constexpr int64_t kSide = 8, kAlikeLevels = 4;
  if (frames.size() < kEnough) {
    note(
        text("warning: {} frames are too few to trust the calibration or the agreement; give {} or more, and "
             "best 200",
             frames.size(), kEnough));
  }
  std::vector<Tensor> distinct;
  for (const Tensor& frame : frames) {
    const Tensor small = shrunk(frame, std::max<int64_t>(frame.shape()[0] / kSide, 1),
                                std::max<int64_t>(frame.shape()[1] / kSide, 1));
    const auto is_alike = [&](const Tensor& other) {
      const auto *a = static_cast<const uint8_t*>(small.data()),
                 *b = static_cast<const uint8_t*>(other.data());
      const auto distance = [](int u, int v) { return std::abs(u - v); };
      return small.shape() == other.shape() && std::transform_reduce(a, a + small.size(), b, 0, std::plus(),
                                                                     distance) < kAlikeLevels * small.size();
    };
    if (std::ranges::none_of(distinct, is_alike)) distinct.push_back(small);
  }
  if (4 * distinct.size() <= frames.size()) {
    note(
        text("warning: the {} frames are too alike, and show only {} different views; add others, such as "
             "other scenes and light",
             frames.size(), distinct.size()));
  }
}

Image image_of(const Tensor& frame) {
  return {static_cast<const uint8_t*>(frame.data()), static_cast<int>(frame.shape()[1]),
          static_cast<int>(frame.shape()[0])};
}

}  // namespace darter::cli
