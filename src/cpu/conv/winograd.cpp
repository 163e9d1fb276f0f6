// Convolution by Winograd's method. F(m x m, 3 x 3) takes (m + 2)^2 products for m^2 outputs, not 9 m^2.
//
// A task takes a block of tiles and some panels of one group's filters. It transforms the block's input into
// [point][tile][piece][channel]. For a few panels at a time it then makes each point's matrix products, into
// [point][tile][filter], and transforms that into output pixels.
#include "base/format.h"
#include "cpu/conv/packing.h"

namespace darter::cpu {
namespace {

class Winograd {
 public:
  Winograd(Preparation& preparation, const Layer& layer, const Tiles& tiles)
      : layer_(layer),
        tiles_(tiles),
        panels_(Panels::winograd(preparation, layer, tiles)),
        words_(channel_words(layer)) {
    const Machine& machine = preparation.machine;
    // A piece, or a frame of one, is stored in whole vectors, and the next overwrites what is too much.
    const int64_t last = layer.frames ? words_ / layer.frames->op.window.size : words_;
    input_pitch_ = std::ssize(tiles.pieces) * words_ - last + round_up(last, machine.kernels.lanes);
    if (input_pitch_ % 512 == 0) input_pitch_ = staggered(input_pitch_);
    // Panels share the fetching of a deep input, while the sums of a shallow one had better stay few. A wide
    // panel alone does enough with what it fetches.
    const int64_t filters_at_once = std::clamp<int64_t>(input_pitch_, 32, 128);
    panels_at_once_ =
        layer.op.integer || machine.kernels.panel > 16 ? 1 : filters_at_once / machine.kernels.panel;
    const int64_t sums_pitch =
        std::min(round_up(layer.filters, machine.kernels.lanes), panels_at_once_ * machine.kernels.panel);

    // Each block streams all the weights. Unless they stay in the cache, it needs more tiles to hide that
    // behind.
    const bool cached = panels_.bytes() < machine.cache_bytes * 3 / 4;
    const int64_t fewest = int64_t{kTileRows} * (cached ? 2 : 4) * layer.word_channels;
    const int64_t tile_bytes =
        tiles.points() * (input_pitch_ + std::min<int64_t>(sums_pitch, machine.kernels.panel)) * 4;
    const int64_t fitting = machine.cache_bytes / 3 / tile_bytes / kTileRows * kTileRows;
    // Small tiles need larger blocks to pay for a task.
    const int64_t most = fewest * (layer.op.integer ? 2 : 2 * 36 / tiles.points());
    const int64_t blocks = std::max<int64_t>(tiles.count / std::clamp(fitting, fewest, most), 1);
    // Blocks are made of whole register tiles.
    blocks_ = Split::into(ceil_div<int64_t>(tiles.count, kTileRows),
                          blocks < preparation.threads ? blocks : round_up(blocks, preparation.threads));
    // Threads that share a block each transform its input, so the panels are split no further than needed.
    panel_runs_ =
        Split::into(panels_.count(), ceil_div<int64_t>(preparation.threads, blocks_.parts * layer.op.groups));

    const int64_t most_tiles = std::min(blocks_.largest() * kTileRows, tiles.count);
    input_point_pitch_ = staggered(most_tiles * std::max(input_pitch_, sums_pitch));
    sums_point_pitch_ = staggered(most_tiles * sums_pitch);
  }

  int64_t tasks() const { return blocks_.parts * layer_.op.groups * panel_runs_.parts; }
  int64_t scratch_floats() const { return sums_offset() + tiles_.points() * sums_point_pitch_; }

  void operator()(const Frame& frame, int64_t task) const {
    const Kernels& kernels = frame.kernels;
    const Range panels = panel_runs_[take(task, panel_runs_.parts)];
    const int64_t group = take(task, layer_.op.groups);
    const int64_t first = blocks_[task].begin * kTileRows;

    const WinogradTiles input{tiles_.vertical,
                              tiles_.horizontal,
                              first,
                              std::min(blocks_[task].size() * kTileRows, tiles_.count - first),
                              layer_.channels,
                              {frame.scratch + input_point_pitch_, input_pitch_},
                              input_point_pitch_};
    transform_input(frame, input, group);

    WinogradTiles sums = input;
    sums.points.data = frame.scratch + sums_offset();
    sums.point_pitch = sums_point_pitch_;
    for (int64_t panel = panels.begin; panel < panels.end; panel += panels_at_once_) {
      const Range some{panel, std::min(panel + panels_at_once_, panels.end)};
      sums.channels = panels_.filters(some.end - 1).end - panels_.filters(panel).begin;
      sums.points.pitch = round_up(sums.channels, kernels.lanes);
      // The last panels' sums of each point replace the input of the point before, which was read just now.
      if (some.end == panels.end) {
        sums.points.data = frame.scratch;
        sums.point_pitch = input_point_pitch_;
      }
      multiply(kernels, input, group, some, sums);
      const int64_t filter = group * layer_.filters + panels_.filters(panel).begin;
      if (layer_.op.integer) {
        kernels.integer_winograd_output(sums, panels_.starts() + filter,
                                        panels_.finishing(layer_.integer_epilogue(frame), group, panel));
      } else {
        kernels.winograd_output(sums, layer_.epilogue(frame, panels_.bias()).from(0, filter),
                                layer_.y.destination(frame).from(0, filter));
      }
    }
  }

 private:
  int64_t sums_offset() const { return (tiles_.points() + 1) * input_point_pitch_; }

  void transform_input(const Frame& frame, WinogradTiles input, int64_t group) const {
    const Source x = layer_.x.source(frame).from(0, layer_.x_words(group * layer_.channels));
    if (layer_.op.integer) return frame.kernels.integer_winograd_input(input, x, layer_.word_zero);
    for (const Piece& piece : tiles_.pieces) {
      input.vertical.pad = layer_.vertical.pad - piece.down.first * layer_.vertical.dilation;
      input.horizontal.pad = layer_.horizontal.pad - piece.across.first * layer_.horizontal.dilation;
      layer_.frames ? transform_frames(frame.kernels, input, x, *layer_.frames)
                    : frame.kernels.winograd_input(input, x);
      input.points.data += words_;
    }
  }

  // For each image that has some of the tiles, each of its frames gives its own share of the channels.
  static void transform_frames(const Kernels& kernels, const WinogradTiles& all, Source clips,
                               const InputFrames& frames) {
    const ir::Frames::Axis& window = frames.op.window;
    const int64_t each = all.vertical.tiles * all.horizontal.tiles,
                  pixels = all.vertical.input * all.horizontal.input;
    WinogradTiles some = all;
    some.channels = all.channels / window.size;
    for (int64_t done = 0; done < all.count; done += some.count) {
      int64_t clip = all.first + done;
      some.first = take(clip, each);
      some.count = std::min(all.count - done, each - some.first);
      const auto position = static_cast<int>(take(clip, frames.op.count));
      for (int tap = 0; tap < window.size; ++tap) {
        const int source = window.source(position, tap);
        // A frame of the padding has no lines, and so gives zeros.
        const bool exists = source >= 0 && source < frames.clip_frames;
        some.vertical.input = exists ? all.vertical.input : 0;
        some.points = all.points.from(done, tap * some.channels);
        kernels.winograd_input(some, clips.from(exists ? (clip * frames.clip_frames + source) * pixels : 0));
      }
    }
  }

  // All the panels take a point in turn, while its input is near.
  void multiply(const Kernels& kernels, const WinogradTiles& input, int64_t group, Range panels,
                const WinogradTiles& sums) const {
    // Only the last panel may be narrower.
    const int64_t last_width = sums.points.pitch - (panels.size() - 1) * kernels.panel;
    const auto width = [&](int64_t panel) { return panel + 1 < panels.end ? kernels.panel : last_width; };
    const auto weights = [&](int64_t panel, int64_t point) {
      return panels_.weights(group, panel) + tiles_.pieces_before[point] * words_ * width(panel);
    };
    Product product{.rows = input.count, .prefetch = true};
    for (int64_t point = 0; point < tiles_.points(); ++point) {
      const Range pieces = tiles_.pieces_at[point];
      product.a = {input.points.data + point * input.point_pitch + pieces.begin * words_, input_pitch_};
      product.depth = pieces.size() * words_;
      product.c = sums.points.from(0, point * sums.point_pitch);
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        product.b = weights(panel, point);
        product.columns = width(panel);
        product.next_b = panel + 1 < panels.end        ? weights(panel + 1, point)
                         : point + 1 < tiles_.points() ? weights(panels.begin, point + 1)
                                                       : nullptr;
        (layer_.op.integer ? kernels.multiply_pairs : kernels.multiply_bare)(product);
        product.c.data += product.columns;
      }
    }
  }

  Layer layer_;
  Tiles tiles_;
  Panels panels_;
  int64_t words_, panels_at_once_;
  int64_t input_pitch_, input_point_pitch_, sums_point_pitch_;
  Split blocks_, panel_runs_;
};

}  // namespace

Operation prepare_winograd(Preparation& preparation, const Layer& layer, const Tiles& tiles) {
  Layer own = layer;
  own.word_channels = 1;
  if (layer.op.integer) {
    own.word_channels = 2;
    own.word_zero = layer.op.integer->x_zero;
  }
  const Winograd winograd(preparation, own, tiles);
  return {text("{}winograd_{}x{}{}", layer.frames ? "frames_" : "", tiles.vertical.tiling.outputs,
               tiles.horizontal.tiling.outputs, layer.op.integer ? "_int8" : ""),
          winograd.tasks(), winograd.scratch_floats(), winograd};
}

}  // namespace darter::cpu
