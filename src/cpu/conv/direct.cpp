// Convolution as a matrix product, with no im2col buffer.
//
// A task takes a block of output pixels, which is some whole lines or a part of one, and some panels of one
// group's filters. It first copies the input that the block needs into a band [line][pixel][channel] with the
// padding written out, so that each pixel's patch lies at the same offsets from its corner. That copy also
// rounds to bf16 or u8, widens u8, applies a gate or a BatchNorm, and gathers any strides. A plain pointwise
// layer needs none of it.
#include <cstring>

#include "cpu/conv/packing.h"

namespace darter::cpu {
namespace {

// One axis of the band. It holds a stretch of the input, or each output's own taps where those are fewer, as
// they are when strides or dilations leave gaps.
struct BandAxis {
  BandAxis(const Axis& axis, int64_t most_outputs) : axis(axis) {
    unrolled = most_outputs * axis.size < extent(most_outputs);
  }

  int64_t output_step() const { return unrolled ? axis.size : axis.stride; }
  int64_t tap_step() const { return unrolled ? 1 : axis.dilation; }
  int64_t extent(int64_t outputs) const {
    return (outputs - 1) * output_step() + (axis.size - 1) * tap_step() + 1;
  }
  // The input index of a place in the band that starts at `first_output`.
  int64_t source(int64_t first_output, int64_t place) const {
    const int64_t origin = first_output * axis.stride - axis.pad;
    return origin + (unrolled ? place / axis.size * axis.stride + place % axis.size * axis.dilation : place);
  }
  // The taps between the first and the last that meet the input for any of these outputs, and at least one.
  // Under a wide dilation most lie in the padding.
  Range live_taps(Range outputs) const {
    const auto position = [&](int64_t output, int64_t tap) {
      return output * axis.stride - axis.pad + tap * axis.dilation;
    };
    Range taps{0, axis.size};
    while (taps.size() > 1 && position(outputs.end - 1, taps.begin) < 0) ++taps.begin;
    while (taps.size() > 1 && position(outputs.begin, taps.end - 1) >= axis.input) --taps.end;
    return taps;
  }
  bool is_read(int64_t place, int64_t outputs, Range taps) const {
    if (unrolled) return place % axis.size >= taps.begin && place % axis.size < taps.end;
    return place >= taps.begin * axis.dilation &&
           place <= (outputs - 1) * axis.stride + (taps.end - 1) * axis.dilation;
  }

  Axis axis;
  bool unrolled = false;
};

struct Blocking {
  Split lines, pixels, panels;
};

Blocking choose_blocking(const Preparation& preparation, const Layer& layer, const Panels& panels) {
  // With fewer pixels the weights could not be fetched as fast as they are used.
  constexpr int64_t kFewestPixels = 64;
  constexpr int64_t kMostPixels = 1024;
  const int64_t inputs_per_output = std::min(layer.vertical.stride * layer.horizontal.stride, layer.taps());
  const int64_t pixel_bytes = (channel_words(layer) * inputs_per_output + layer.filters / 2 + 1) * 4;
  int64_t pixels = std::clamp(preparation.machine.cache_bytes / 4 / pixel_bytes, kFewestPixels, kMostPixels);

  // Integer products use their weights up so fast that fetching them again for each block would show.
  if (layer.op.integer && panels.bytes() > preparation.machine.cache_bytes / 4) {
    pixels = std::clamp(preparation.machine.cache_bytes / 2 / (channel_words(layer) * inputs_per_output * 4),
                        pixels, kMostPixels);
  }

  // Threads share the pixels while there are enough, since each then finds its input in its own cache.
  const int64_t copies = layer.images * layer.op.groups;
  const int64_t even_share = ceil_div(copies * layer.output_pixels(), preparation.wanted_tasks());
  pixels =
      std::min(pixels, std::max(even_share, panels.count() > 1 ? kFewestPixels : int64_t{2} * kTileRows));

  Blocking blocking{Split::at_most(layer.vertical.output, pixels / layer.horizontal.output),
                    Split::at_most(layer.horizontal.output, pixels)};
  const int64_t blocks = copies * blocking.lines.parts * blocking.pixels.parts;
  // Weights of this many bytes, used once, take about as long as handing a task to another thread.
  constexpr int64_t kSmallestWork = 64 << 10;
  const bool is_small = panels.bytes() < kSmallestWork / (copies * layer.output_pixels());
  blocking.panels = Split::into(panels.count(), is_small ? 1 : ceil_div(preparation.wanted_tasks(), blocks));
  return blocking;
}

// A gate can scale a task's weights in place of its pixels, which the product then fetches as it computes.
// Scaling waits for the weights to arrive, so they must be by far the fewer.
bool gates_weights(const Layer& layer, const Blocking& blocking) {
  return layer.gate >= 0 && layer.word_channels == 1 &&
         4 * layer.filters < blocking.pixels.largest() * blocking.panels.parts;
}

class Direct {
 public:
  Direct(Preparation& preparation, const Layer& layer)
      : layer_(layer),
        panels_(Panels::direct(preparation, layer)),
        blocking_(choose_blocking(preparation, layer, panels_)),
        down_(layer.vertical, blocking_.lines.largest()),
        across_(layer.horizontal, blocking_.pixels.largest()),
        words_(channel_words(layer)),
        line_pitch_(across_.extent(blocking_.pixels.largest()) * words_),
        gates_weights_(gates_weights(layer, blocking_)),
        has_band_(!layer.op.window.is_pointwise() || layer.converts_words() || layer.affine ||
                  (layer.gate >= 0 && !gates_weights_)),
        padding_(layer.word_zero) {
    // Taps that are neighbours in the band make one long segment.
    const int64_t run = across_.tap_step() == 1 ? layer.horizontal.size : 1;
    depth_ = run * words_;
    for (int64_t r = 0; r < layer.vertical.size; ++r) {
      for (int64_t s = 0; s < layer.horizontal.size; s += run) {
        offsets_.push_back(r * down_.tap_step() * line_pitch_ + s * across_.tap_step() * words_);
      }
    }
    if (has_band_) scratch_.reserve(down_.extent(blocking_.lines.largest()) * line_pitch_);
    if (gates_weights_) scratch_.reserve(panels_.panel_floats());
    if ((layer.bf16 && (layer.gate >= 0 || layer.affine)) || layer.x_grid) {
      wide_offset_ = scratch_.reserve(across_.extent(blocking_.pixels.largest()) * (layer.channels + 1));
    }
  }

  int64_t tasks() const {
    return layer_.images * blocking_.lines.parts * blocking_.pixels.parts * layer_.op.groups *
           blocking_.panels.parts;
  }
  int64_t scratch_floats() const { return scratch_.floats; }

  void operator()(const Frame& frame, int64_t task) const {
    const Range panels = blocking_.panels[take(task, blocking_.panels.parts)];
    const int64_t group = take(task, layer_.op.groups);
    const Range pixels = blocking_.pixels[take(task, blocking_.pixels.parts)];
    const Range lines = blocking_.lines[take(task, blocking_.lines.parts)];
    const int64_t image = task;
    const int64_t first =
        image * layer_.output_pixels() + lines.begin * layer_.horizontal.output + pixels.begin;
    const Range taps = padding_ == 0 ? down_.live_taps(lines) : Range{0, layer_.vertical.size};
    const int64_t line_segments = static_cast<int64_t>(offsets_.size()) / layer_.vertical.size;

    Product product{.a = layer_.x.source(frame).from(first, layer_.x_words(group * layer_.channels)),
                    .rows = lines.size() * pixels.size(),
                    .depth = depth_,
                    .segments = taps.size() * line_segments,
                    .offsets = offsets_.data() + taps.begin * line_segments,
                    .prefetch = true};
    layer_.aim(product, frame, first);
    if (has_band_) {
      fill_band(frame, image, group, lines, pixels, taps);
      product.a = {frame.scratch, across_.output_step() * words_};
      product.line_rows = pixels.size();
      product.line_pitch = down_.output_step() * line_pitch_;
    }
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      if (gates_weights_) {
        panels_.multiply_scaled(frame.kernels, product, panel, gate_of(frame, image), frame.scratch);
      } else {
        panels_.multiply(frame.kernels, product, group, panel, taps.begin * line_segments * depth_);
      }
    }
  }

 private:
  const float* gate_of(const Frame& frame, int64_t image) const {
    if (layer_.gate < 0) return nullptr;
    return frame.at(layer_.gate) + (layer_.x_grid ? 0 : image * layer_.channels);
  }

  void pad(float* to, int64_t words) const { std::memset(to, padding_, words * sizeof(float)); }

  void fill_band(const Frame& frame, int64_t image, int64_t group, Range lines, Range pixels,
                 Range taps) const {
    const float* x =
        frame.at(layer_.x.id) + image * layer_.image_stride + layer_.x_words(group * layer_.channels);
    const Axis& axis = layer_.horizontal;
    for (int64_t place = 0; place < down_.extent(lines.size()); ++place) {
      if (!down_.is_read(place, lines.size(), taps)) continue;
      float* to = frame.scratch + place * line_pitch_;
      const int64_t line = down_.source(lines.begin, place);
      if (line < 0 || line >= layer_.vertical.input) {
        pad(to, line_pitch_);
      } else if (across_.unrolled) {
        for (int64_t tap = 0; tap < axis.size; ++tap) {
          copy_pixels(frame, x + line * layer_.line_stride, image, across_.source(pixels.begin, tap),
                      axis.stride, pixels.size(), {to + tap * words_, axis.size * words_});
        }
      } else {
        copy_pixels(frame, x + line * layer_.line_stride, image, across_.source(pixels.begin, 0), 1,
                    across_.extent(pixels.size()), {to, words_});
      }
    }
  }

  // Copies the pixels first, first + step, ... of a line, with zeros for those outside it.
  void copy_pixels(const Frame& frame, const float* line, int64_t image, int64_t first, int64_t step,
                   int64_t count, Destination to) const {
    const int64_t begin = std::clamp<int64_t>(ceil_div(-first, step), 0, count);
    const int64_t end = std::clamp(ceil_div(layer_.horizontal.input - first, step), begin, count);
    for (int64_t i = 0; i < begin; ++i) pad(to[i], words_);
    for (int64_t i = end; i < count; ++i) pad(to[i], words_);
    if (begin == end) return;

    const Source from{line + (first + begin * step) * layer_.x.pitch, step * layer_.x.pitch};
    const Kernels& kernels = frame.kernels;
    const int64_t rows = end - begin;
    if (layer_.x_grid) {
      quantise_pixels(frame, from, gate_of(frame, image), rows, to.from(begin));
    } else if (layer_.affine || layer_.gate >= 0) {
      const Destination scaled =
          layer_.bf16 ? Destination{frame.scratch + wide_offset_, layer_.channels} : to.from(begin);
      layer_.scale_input(frame, image, {0, layer_.channels}, from, rows, scaled);
      if (layer_.bf16) layer_.convert_words(kernels, {scaled.data, scaled.pitch}, rows, to.from(begin));
    } else {
      layer_.convert_words(kernels, from, rows, to.from(begin));
    }
  }

  void quantise_pixels(const Frame& frame, Source from, const float* factors, int64_t count,
                       Destination to) const {
    float* words = frame.scratch + wide_offset_;
    Source planes{from.data, layer_.channel_stride};
    if (from.pitch != 1) {
      frame.kernels.copy({from.data, layer_.channel_stride, from.pitch}, layer_.channels, count,
                         {words + count, count});
      planes = {words + count, count};
    }
    frame.kernels.quantise_planes(planes, factors, layer_.channels, count, layer_.x_grid, words);
    layer_.convert_words(frame.kernels, {words, 1}, count, to);
  }

  Layer layer_;
  Panels panels_;
  Blocking blocking_;
  BandAxis down_, across_;
  int64_t words_, line_pitch_, depth_;
  bool gates_weights_, has_band_;
  int padding_;  // Each of its bytes.
  std::vector<int64_t> offsets_;
  ScratchPlan scratch_;
  int64_t wide_offset_ = -1;  // Of a line of f32 on its way to bf16 or u8.
};

}  // namespace

Operation prepare_direct(Preparation& preparation, const Layer& layer) {
  const Direct direct(preparation, layer);
  std::string name = layer.input_prefix() + (layer.op.window.is_pointwise() ? "pointwise" : "direct");
  if (layer.bf16) name += "_bf16";
  if (layer.op.integer) name += "_int8";
  return {name, direct.tasks(), direct.scratch_floats(), direct};
}

}  // namespace darter::cpu
