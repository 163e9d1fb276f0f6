#include "vision/preprocess/tables.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "vision/preprocess/tone.h"

namespace darter::vision {
namespace {

double sinc(double x) { return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x); }

constexpr double radius_of(Filter filter) {
  if (filter == Filter::nearest || filter == Filter::box) return 0.5;
  if (filter == Filter::lanczos) return 3;
  return filter == Filter::bicubic ? 2 : 1;
}

[[gnu::always_inline]] inline double weight_at(Filter filter, double signed_distance) {
  if (radius_of(filter) < 1) return signed_distance > -0.5 && signed_distance <= 0.5 ? 1 : 0;
  const double x = std::abs(signed_distance);
  if (x >= radius_of(filter)) return 0;
  switch (filter) {
    case Filter::hamming: return sinc(x) * (0.54 + 0.46 * std::cos(std::numbers::pi * x));
    // Keys' cubic with a = -0.5.
    case Filter::bicubic: return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2;
    case Filter::lanczos: return sinc(x) * sinc(x / 3);
    default: return 1 - x;
  }
}

// The pixels that one output mixes. Those beyond the edge are left out, and the rest made to sum to one.
struct Window {
  int first, count;
  const float* weights;

  int last() const { return first + count - 1; }
};

// Of the outputs begin..begin+count-1. Every region of a second model has a size of its own and needs new
// ones, so they are made without allocating, and the chroma planes take those of the luma.
class Windows {
 public:
  const std::vector<Window>& of(Filter filter, int source, int scaled, int begin, int count) {
    const std::array key{static_cast<int>(filter), source, scaled, begin, count};
    if (key == key_) return windows_;
    key_ = {};
    windows_.resize(count);
    switch (filter) {
      case Filter::plain_bilinear: fill<Filter::plain_bilinear>(source, scaled, begin); break;
      case Filter::bilinear: fill<Filter::bilinear>(source, scaled, begin); break;
      case Filter::bicubic: fill<Filter::bicubic>(source, scaled, begin); break;
      case Filter::nearest: fill<Filter::nearest>(source, scaled, begin); break;
      case Filter::box: fill<Filter::box>(source, scaled, begin); break;
      case Filter::hamming: fill<Filter::hamming>(source, scaled, begin); break;
      case Filter::lanczos: fill<Filter::lanczos>(source, scaled, begin);
    }
    key_ = key;
    return windows_;
  }

 private:
  template <Filter kFilter>
  void fill(int source, int scaled, int output) {
    const double scale = static_cast<double>(source) / scaled;
    const double width = kFilter <= Filter::plain_bilinear ? 1 : std::max(scale, 1.0);
    const double radius = radius_of(kFilter) * width, narrowing = 1 / width;
    const auto edge = [&](double at) { return static_cast<int>(std::clamp<double>(at + 0.5, 0, source)); };
    weights_.resize(std::max(weights_.size(), windows_.size() * static_cast<size_t>(2 * radius + 2)));
    float* next = weights_.data();
    for (Window& window : windows_) {
      const double centre = (output++ + 0.5) * scale;
      if constexpr (kFilter == Filter::nearest) {
        *next = 1;
        window = {std::min(static_cast<int>(centre), source - 1), 1, next};
        continue;
      }
      const int first = edge(centre - radius);
      int count = edge(centre + radius) - first;
      float sum = 0;
      for (int i = 0; i < count; ++i)
        sum += next[i] = static_cast<float>(weight_at(kFilter, (first + i + 0.5 - centre) * narrowing));
      const float share = 1 / sum;
      for (int i = 0; i < count; ++i) next[i] *= share;
      // Whole ratios give taps that weigh nothing, whose rows then need not be read.
      while (count > 1 && next[count - 1] == 0) --count;
      window = {first, count, next};
      next += count;
    }
  }

  std::array<int, 5> key_{};
  std::vector<Window> windows_;
  std::vector<float> weights_;
};

// Of red and blue in luma, by ITU-R BT.601, BT.709 and BT.2020.
constexpr float kLumaShares[3][2] = {{0.299F, 0.114F}, {0.2126F, 0.0722F}, {0.2627F, 0.0593F}};

Affine nominal_matrix(const Picture& picture) {
  // Limited range puts its levels at multiples of the 8-bit ones, while full range uses every code.
  const auto level = static_cast<float>(1 << (picture.bits - 8 + picture.bit_shift));
  const auto highest = static_cast<float>(((1 << picture.bits) - 1) << picture.bit_shift);
  const float luma = 255 / (picture.full_range ? highest : 219 * level);
  const float chroma = 255 / (picture.full_range ? highest : 224 * level);
  const float black = picture.full_range ? 0 : -16 * level * luma;
  if (picture.format == Picture::Format::grey) {
    return {{{luma, 0, 0, black}, {luma, 0, 0, black}, {luma, 0, 0, black}}};
  }
  if (picture.format == Picture::Format::rgb) {
    return {{{luma, 0, 0, black}, {0, luma, 0, black}, {0, 0, luma, black}}};
  }
  const auto [red, blue] = kLumaShares[static_cast<int>(picture.matrix)];
  const float green = 1 - red - blue;
  const float red_v = 2 * (1 - red) * chroma, blue_u = 2 * (1 - blue) * chroma;
  Affine matrix{{{luma, 0, red_v}, {luma, -blue_u * blue / green, -red_v * red / green}, {luma, blue_u, 0}}};
  for (auto& row : matrix.rows) row[3] = black - (row[1] + row[2]) * 128 * level;
  return matrix;
}

}  // namespace

Affine colour_matrix(Picture picture) {
  if (picture.black == picture.white) return nominal_matrix(picture);
  // The points are raw values of a grey sample, and otherwise levels of red, green and blue on that scale.
  picture.full_range |= picture.format == Picture::Format::grey;
  const float level = 255 / static_cast<float>((1 << picture.bits) - 1);
  const float gain = 255 / ((picture.white - picture.black) * level);
  Affine matrix = nominal_matrix(picture);
  for (auto& row : matrix.rows) {
    row[3] -= picture.black * level;
    for (float& value : row) value *= gain;
  }
  return matrix;
}

std::span<const int> channels_by_plane(Picture::Format format) {
  static constexpr int kChannels[][3] = {{1}, {3}, {1, 1, 1}, {1, 2}};
  const int* channels = kChannels[static_cast<int>(format)];
  return {channels, std::find(channels, channels + 3, 0)};
}

Taps Tables::taps_for(const Axis& axis, bool vertical) {
  for (const auto& [known, taps] : known_) {
    if (known == axis) return taps;
  }

  const auto sample_of = [&](int pixel) {
    return (axis.flip ? axis.whole - 1 - axis.origin - pixel : axis.origin + pixel) >> axis.shift;
  };
  thread_local Windows latest[2];
  const std::vector<Window>& windows =
      latest[vertical].of(axis.filter, axis.source, axis.scaled, axis.begin, axis.count);
  Taps taps{.offset = static_cast<int>(values_.size())};
  for (const Window& window : windows) {
    taps.count = std::max(taps.count, std::abs(sample_of(window.last()) - sample_of(window.first)) + 1);
  }

  const int samples = ((axis.whole - 1) >> axis.shift) + 1;
  values_.resize(values_.size() + static_cast<size_t>(axis.count) * (taps.count + 1));
  float* firsts = values_.data() + taps.offset;
  float* weights = firsts + axis.count;
  for (int i = 0; i < axis.count; ++i) {
    const Window& window = windows[i];
    // Anchored at the window's first pixel, since its last one may step back where zeros were dropped.
    const int anchor = sample_of(window.first) - (axis.flip ? taps.count - 1 : 0);
    const int first = std::clamp(anchor, 0, samples - taps.count);
    firsts[i] = static_cast<float>(first);
    for (int pixel = window.first; pixel <= window.last(); ++pixel) {
      weights[(sample_of(pixel) - first) * axis.count + i] += window.weights[pixel - window.first];
    }
  }
  known_.emplace_back(axis, taps);
  return taps;
}

int Tables::curves_for(Picture::Transfer transfer) {
  const auto [entry, is_new] = curves_.try_emplace(transfer, values_.size());
  if (is_new) append_tone_curves(transfer, values_);
  return entry->second;
}

Resampling Tables::resampling_for(const Picture& picture, const Geometry& geometry, Filter filter) {
  Size input = geometry.input, scaled = geometry.scaled;
  int left = geometry.left, top = geometry.top;
  Resampling resampling{
      .wide = picture.bits > 8, .to_rgb = colour_matrix(picture), .column_step = 1, .row_step = input.width};
  if (picture.transpose) {
    std::swap(input.width, input.height);
    std::swap(scaled.width, scaled.height);
    std::swap(left, top);
    std::swap(resampling.column_step, resampling.row_step);
  }
  resampling.columns = input.width;
  resampling.rows = input.height;
  resampling.left = std::max(left, 0);
  resampling.top = std::max(top, 0);
  resampling.width = std::min(left + scaled.width, input.width) - resampling.left;
  resampling.height = std::min(top + scaled.height, input.height) - resampling.top;

  if (picture.transfer != Picture::Transfer::standard) resampling.tone_curves = curves_for(picture.transfer);
  const Picture::Window window = picture.shown();

  for (const int channels : channels_by_plane(picture.format)) {
    const int plane = resampling.plane_count++;
    resampling.planes[plane] = {
        .data = picture.planes[plane],
        .pitch = picture.pitches[plane],
        .channels = channels,
        .x = taps_for({filter, picture.width, window.left, window.width, scaled.width, resampling.left - left,
                       resampling.width, picture.flip_x, plane > 0 ? picture.chroma_shift_x : 0},
                      false),
        .y = taps_for({filter, picture.height, window.top, window.height, scaled.height, resampling.top - top,
                       resampling.height, picture.flip_y, plane > 0 ? picture.chroma_shift_y : 0},
                      true),
    };
  }
  return resampling;
}

void Tables::clear() {
  known_.clear();
  curves_.clear();
  values_.clear();
}

Normalisation normalisation_for(const Recipe& recipe) {
  Normalisation normalisation{.from_rgb = {}, .fill = {}, .channels = recipe.channels};
  for (int channel = 0; channel < recipe.channels; ++channel) {
    const int colour = recipe.bgr && recipe.channels == 3 ? 2 - channel : channel;
    const float scale = 1 / (255 * recipe.deviation[colour]);
    float* row = normalisation.from_rgb.rows[channel];
    if (recipe.channels == 1) {
      const auto [red, blue] = kLumaShares[0];
      row[0] = scale * red;
      row[1] = scale * (1 - red - blue);
      row[2] = scale * blue;
    } else {
      row[colour] = scale;
    }
    row[3] = -recipe.mean[colour] / recipe.deviation[colour];
    normalisation.fill[channel] = normalisation.from_rgb.apply(channel, 255 * recipe.fill[0],
                                                               255 * recipe.fill[1], 255 * recipe.fill[2]);
  }
  return normalisation;
}

}  // namespace darter::vision
