#include "vision/preprocess/tables.h"

#include <algorithm>
#include <array>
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

template <Filter kFilter, class Real>
[[gnu::always_inline]] inline Real weight_at(Real signed_distance) {
  const Real x = std::abs(signed_distance);
  if constexpr (kFilter == Filter::nearest) return 1;
  if constexpr (kFilter == Filter::box) return signed_distance > -0.5 && signed_distance <= 0.5 ? 1 : 0;
  Real weight = 1 - x;
  if constexpr (kFilter == Filter::hamming) weight = sinc(x) * (0.54 + 0.46 * std::cos(std::numbers::pi * x));
  if constexpr (kFilter == Filter::lanczos) weight = sinc(x) * sinc(x / 3);
  // Keys' cubic with a = -0.5.
  if constexpr (kFilter == Filter::bicubic)
    weight = x < 1 ? (1.5F * x - 2.5F) * x * x + 1 : ((2.5F - 0.5F * x) * x - 4) * x + 2;
  return x < static_cast<Real>(radius_of(kFilter)) ? weight : 0;
}

// Appends the filter of an axis. Each region of a second model has a size of its own and needs new ones, so
// the loops run along the outputs, where the compiler can use vectors.
template <Filter kFilter>
[[gnu::always_inline]] inline Taps append_taps(const Tables::Axis axis, std::vector<float>& values) {
  // A box's weights jump, so they need the exact distance.
  using Real = std::conditional_t<kFilter == Filter::box, double, float>;
  const double scale = static_cast<double>(axis.source) / axis.scaled;
  const double width = kFilter <= Filter::plain_bilinear ? 1 : std::max(scale, 1.0);
  const double radius = radius_of(kFilter) * width, narrowing = 1 / width;
  const int outputs = axis.count, step = axis.flip ? -1 : 1;
  const int origin = axis.flip ? axis.whole - 1 - axis.origin : axis.origin;
  const auto sample_of = [&](int pixel) { return (origin + step * pixel) >> axis.shift; };
  const auto edge = [&](double at) { return std::clamp(static_cast<int>(at), 0, axis.source); };

  // The pixels that each output mixes. Those beyond the edge are left out, and the rest made to sum to one.
  std::vector<int> firsts(outputs);
  std::vector<Real> offsets(outputs), counts(outputs), places(outputs);
  int reach = 0;
  for (int i = 0; i < outputs; ++i) {
    const double centre = (axis.begin + i + 0.5) * scale;
    const int first = kFilter == Filter::nearest ? std::min(static_cast<int>(centre), axis.source - 1)
                                                 : edge(centre - radius + 0.5);
    int last = kFilter == Filter::nearest ? first : edge(centre + radius + 0.5) - 1;
    // Whole ratios give taps that weigh nothing, whose rows then need not be read.
    const auto trim = [&] {
      const auto distance = static_cast<Real>((last + 0.5 - centre) * narrowing);
      last = std::max(first, weight_at<kFilter>(distance) == 0 ? last - 1 : last);
    };
    trim();
    if constexpr (kFilter == Filter::bicubic) trim();
    firsts[i] = first;
    offsets[i] = static_cast<Real>(first + 0.5 - centre);
    counts[i] = static_cast<Real>(last - first + 1);
    reach = std::max(reach, step * (sample_of(last) - sample_of(first)));
  }
  const Taps taps{static_cast<int>(values.size()), reach + 1};

  values.resize(values.size() + static_cast<size_t>(outputs) * (taps.count + 1));
  float* const table = values.data() + taps.offset;
  const int last_start = ((axis.whole - 1) >> axis.shift) + 1 - taps.count;
  for (int i = 0; i < outputs; ++i) {
    // Anchored at the window's first pixel, since its last one may step back where zeros were dropped.
    const int start = std::clamp(sample_of(firsts[i]) - (axis.flip ? taps.count - 1 : 0), 0, last_start);
    table[i] = static_cast<float>(start);
    places[i] = static_cast<Real>(step * ((start << axis.shift) - origin) - firsts[i]);
  }
  std::vector<float> sums(outputs);
  for (int pixel = 0; pixel < taps.count << axis.shift; ++pixel) {
    float* const weights = table + static_cast<ptrdiff_t>(1 + (pixel >> axis.shift)) * outputs;
    for (int i = 0; i < outputs; ++i) {
      const Real place = places[i] + static_cast<Real>(step * pixel);
      const auto weight =
          static_cast<float>(weight_at<kFilter>((offsets[i] + place) * static_cast<Real>(narrowing)));
      const float inside = place >= 0 ? weight : 0, kept = place < counts[i] ? inside : 0;
      weights[i] += kept;
      sums[i] += kept;
    }
  }
  for (float& sum : sums) sum = 1 / sum;
  for (ptrdiff_t tap = 1; tap <= taps.count; ++tap) {
    for (int i = 0; i < outputs; ++i) table[tap * outputs + i] *= sums[i];
  }
  return taps;
}

#ifdef __x86_64__
template <Filter kFilter>
[[gnu::target("avx2")]] Taps append_taps_with_avx2(const Tables::Axis& axis, std::vector<float>& values) {
  return append_taps<kFilter>(axis, values);
}
#endif

template <Filter kFilter>
Taps make_taps(const Tables::Axis& axis, std::vector<float>& values) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return append_taps_with_avx2<kFilter>(axis, values);
#endif
  return append_taps<kFilter>(axis, values);
}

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

Taps Tables::taps_for(const Axis& axis) {
  for (const auto& [known, taps] : known_) {
    if (known == axis) return taps;
  }
  using enum Filter;
  constexpr std::array kByFilter{make_taps<nearest>,  make_taps<plain_bilinear>, make_taps<box>,
                                 make_taps<bilinear>, make_taps<hamming>,        make_taps<bicubic>,
                                 make_taps<lanczos>};
  return known_.emplace_back(axis, kByFilter[static_cast<size_t>(axis.filter)](axis, values_)).second;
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
                       resampling.width, picture.flip_x, plane > 0 ? picture.chroma_shift_x : 0}),
        .y = taps_for({filter, picture.height, window.top, window.height, scaled.height, resampling.top - top,
                       resampling.height, picture.flip_y, plane > 0 ? picture.chroma_shift_y : 0}),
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
