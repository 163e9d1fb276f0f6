#include "vision/tiles.h"

#include <algorithm>
#include <cstring>

#include "vision/preprocess/cutter.h"
#include "vision/preprocess/preprocessor.h"

namespace darter::vision {
namespace {

// A model that takes any size gets a picture whole up to here, and beyond it in tiles of this size.
constexpr int64_t kMostWholePixels = int64_t{1920} * 1152;
constexpr Size kUsualTile{1024, 1024};
constexpr int kPictureOverlap = 32;  // In pixels. Each of two tiles gives the half that is nearer its middle.
constexpr int kBoxOverlapShare = 5;  // A fifth of a tile.

// Where a tile lies along one axis, and the part of the picture for which it is the nearest.
struct Span {
  int start, from, to;
};

std::vector<Span> spans_over(int extent, int tile, int overlap) {
  const int steps = extent > tile ? ceil_div(extent - tile, tile - std::min(overlap, tile / 4)) : 0;
  std::vector<Span> spans{{0, 0, extent}};
  for (int64_t step = 1; step <= steps; ++step) {
    const auto start = static_cast<int>(step * (extent - tile) / steps);
    const int seam = spans.back().to = (spans.back().start + tile + start) / 2;
    spans.push_back({start, seam, extent});
  }
  return spans;
}

struct Piece {
  Region region;
  Span across, down;
  Result result;
};

// Boxes of one class from different pieces are one object if most of the smaller lies within the larger. A
// box that no tile's edge has cut goes before one that is cut, whatever their scores.
void join_boxes(std::vector<Piece>& pieces, Size whole, const Selection& selection, Result& result) {
  struct Found {
    Detection* detection;
    const Piece* piece;
    bool cut;
  };
  std::vector<Found> all;
  for (Piece& piece : pieces) {
    const Size size = piece.region.size;
    for (Detection& found : piece.result.detections) {
      const float margin = 0.01F * float(std::max(size.width, size.height));
      const Spot low = piece.region.from_picture({found.box[0], found.box[1]});
      const Spot high = piece.region.from_picture({found.box[2], found.box[3]});
      const auto is_cut = [&](int axis, int start, int side, int extent) {
        return (start > 0 && low[axis] < margin) ||
               (start + side < extent && high[axis] > float(side) - margin);
      };
      all.push_back({&found, &piece,
                     is_cut(0, piece.across.start, size.width, whole.width) ||
                         is_cut(1, piece.down.start, size.height, whole.height)});
    }
  }
  std::ranges::stable_sort(all, {},
                           [](const Found& found) { return std::pair(found.cut, -found.detection->score); });
  const auto area = [](const std::array<float, 4>& box) {
    return std::max(box[2] - box[0], 0.0F) * std::max(box[3] - box[1], 0.0F);
  };
  std::vector<Found> kept;
  for (const Found& found : all) {
    const std::array<float, 4>& a = found.detection->box;
    const auto is_the_same = [&](const Found& other) {
      if (other.piece == found.piece || other.detection->id != found.detection->id) return false;
      const std::array<float, 4>& b = other.detection->box;
      const float shared =
          area({std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])});
      // Two whole boxes must also be alike in size, or a small object in front of a large one would be lost.
      return 2 * shared > (found.cut ? std::min(area(a), area(b)) : area(a) + area(b) - shared);
    };
    if (std::ranges::none_of(kept, is_the_same)) kept.push_back(found);
  }
  std::ranges::stable_sort(kept, std::greater(), [](const Found& found) { return found.detection->score; });
  kept.resize(std::min<size_t>(kept.size(), selection.top_k));
  for (const Found& found : kept) result.detections.push_back(std::move(*found.detection));
}

Tensor join_pictures(const std::vector<Piece>& pieces, Size whole) {
  const Tensor& first = pieces[0].result.map;
  if (pieces[0].region.size == whole) return first;
  const int64_t factor = first.shape()[1] / pieces[0].region.size.width, step = factor * first.shape()[2];
  const Tensor joined(DType::u8, {factor * whole.height, factor * whole.width, first.shape()[2]});
  for (const auto& [region, across, down, result] : pieces) {
    for (int64_t y = factor * down.from; y < factor * down.to; ++y) {
      const int64_t from = (y - factor * down.start) * region.size.width + across.from - across.start;
      std::memcpy(static_cast<uint8_t*>(joined.data()) + (y * whole.width + across.from) * step,
                  static_cast<const uint8_t*>(result.map.data()) + from * step,
                  (across.to - across.from) * step);
    }
  }
  return joined;
}

// A model that works on the luma alone leaves the colours to a bicubic enlargement.
Tensor with_colours(const Tensor& luma, const Picture& picture) {
  const Size size{static_cast<int>(luma.shape()[1]), static_cast<int>(luma.shape()[0])};
  Recipe recipe{.size = size, .frame = size, .filter = Filter::bicubic};
  recipe.deviation.fill(1 / 255.0F);
  const Tensor coloured(DType::u8, {size.height, size.width, 3});
  preprocess_on_host(picture, recipe, DType::u8, coloured.data());
  auto* pixel = static_cast<uint8_t*>(coloured.data());
  for (const int level : std::span(static_cast<const uint8_t*>(luma.data()), luma.size())) {
    const int change = level - (299 * pixel[0] + 587 * pixel[1] + 114 * pixel[2] + 500) / 1000;
    for (int i = 0; i < 3; ++i, ++pixel) *pixel = std::clamp(*pixel + change, 0, 255);
  }
  return coloured;
}

class TiledTask : public Task {
 public:
  TiledTask(std::unique_ptr<Task> inner, plan::Context& context, Tiling tiling, const Recipe& recipe)
      : inner(std::move(inner)),
        context(context),
        tiling(tiling),
        recipe(recipe),
        traits_(this->inner->traits()) {
    traits_.needs_host_pictures = traits_.kind == TaskKind::image && recipe.channels == 1;
  }

  std::vector<std::string> notes() const override { return inner->notes(); }
  const Traits& traits() const override { return traits_; }
  int largest_batch() const override { return 1; }
  std::unique_ptr<BatchRunner> make_runner() override;
  void set_wide(bool wide) override { inner->set_wide(wide); }

  std::vector<Piece> pieces_of(const Region& whole) const {
    const Size size = whole.size;
    Size tile = tiling.tile;
    if (traits_.gives_boxes) {
      tile = {std::min(tile.width, size.width), std::min(tile.height, size.height)};
    } else if (recipe.scaling != Recipe::Scaling::none) {
      tile = size;
    } else if (recipe.size == Size{}) {
      if (tile == Size{}) tile = int64_t{size.width} * size.height > kMostWholePixels ? kUsualTile : size;
      tile = {round_up(std::min(tile.width, size.width), tiling.multiple),
              round_up(std::min(tile.height, size.height), tiling.multiple)};
    }
    const auto overlap = [&](int side) {
      return traits_.gives_boxes ? side / kBoxOverlapShare : kPictureOverlap;
    };
    std::vector<Piece> pieces;
    for (const Span& down : spans_over(size.height, tile.height, overlap(tile.height))) {
      for (const Span& across : spans_over(size.width, tile.width, overlap(tile.width)))
        pieces.push_back({whole.part(across.start, down.start, tile), across, down});
    }
    // Large objects fit into no tile.
    if (traits_.gives_boxes && pieces.size() > 1) pieces.push_back({whole});
    return pieces;
  }

  const std::unique_ptr<Task> inner;
  plan::Context& context;
  const Tiling tiling;
  const Recipe recipe;

 private:
  Traits traits_;
};

// A picture's pieces may take several batches, so infer() waits for each.
class TiledRunner : public BatchRunner {
 public:
  explicit TiledRunner(TiledTask& task) : task_(task), inner_(task.inner->make_runner()) {}

  void preprocess(std::span<const Subject> subjects) override {
    subject_ = subjects[0];
    const Picture& picture = subject_.pictures[0];
    whole_ = subject_.region ? *subject_.region : Region{{picture.display_width, picture.display_height}};
    pieces_ = task_.pieces_of(whole_);
    start_batch(0);
  }

  void infer() override {
    error_ = nullptr;
    for (size_t done = 0; done < pieces_.size();) {
      if (done > 0) start_batch(done);
      inner_->infer();
      task_.context.lanes().wait(plan::Lane::compute);
      inner_->download();
      task_.context.lanes().wait(plan::Lane::download);
      try {
        for (int i = 0; i < batch_.size(); ++i) inner_->read(i, pieces_[done++].result);
      } catch (const Error&) {
        error_ = std::current_exception();
        return;
      }
    }
  }

  void download() override {}

  void read(int /*index*/, Result& result) const override {
    if (error_) std::rethrow_exception(error_);
    const Traits& traits = task_.traits();
    result.task = traits.kind;
    std::vector<Piece> pieces = pieces_;
    if (traits.gives_boxes)
      return join_boxes(pieces, whole_.size, subject_.selection ? *subject_.selection : traits.selection,
                        result);
    result.map = join_pictures(pieces, whole_.size);
    if (traits.needs_host_pictures && subject_.on_host && result.map.shape()[2] == 1) {
      std::vector<uint8_t> storage;
      result.map = with_colours(result.map, cut_on_host(*subject_.on_host, whole_, storage));
    }
  }

  bool ran_narrow() const override { return inner_->ran_narrow(); }

 private:
  void start_batch(size_t first) {
    batch_.assign(std::min<size_t>(pieces_.size() - first, task_.inner->largest_batch()), subject_);
    for (size_t i = 0; i < batch_.size(); ++i) batch_[i].region = &pieces_[first + i].region;
    inner_->preprocess(batch_);
  }

  TiledTask& task_;
  const std::unique_ptr<BatchRunner> inner_;
  Subject subject_;
  Region whole_;
  std::vector<Piece> pieces_;
  std::vector<Subject> batch_;
  std::exception_ptr error_;  // It belongs to read(), whose caller may try a wider precision.
};

std::unique_ptr<BatchRunner> TiledTask::make_runner() { return std::make_unique<TiledRunner>(*this); }

}  // namespace

std::unique_ptr<Task> in_tiles(std::unique_ptr<Task> task, plan::Context& context, Tiling tiling,
                               const Recipe& recipe) {
  return std::make_unique<TiledTask>(std::move(task), context, tiling, recipe);
}

}  // namespace darter::vision
