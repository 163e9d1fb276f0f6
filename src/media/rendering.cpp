#include "media/rendering.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/format.h"

namespace darter::media {
namespace {

struct Span {
  double low = std::numeric_limits<double>::infinity(), high = -low;

  template <class Sample>
  void include(const Sample* samples, size_t count, size_t step = 1) {
    for (size_t i = 0; i < count; i += step) {
      if (!std::isfinite(samples[i])) continue;
      low = std::min<double>(low, samples[i]);
      high = std::max<double>(high, samples[i]);
    }
  }
};

// Of the grey, the luma or all three colours.
Span span_of(const Picture& picture) {
  const size_t count = size_t{1} * picture.width * (picture.format == Picture::Format::rgb ? 3 : 1);
  Span span;
  for (ptrdiff_t y = 0; y < picture.height; ++y) {
    const uint8_t* row = picture.planes[0] + y * picture.pitches[0];
    picture.bits > 8 ? span.include(reinterpret_cast<const uint16_t*>(row), count) : span.include(row, count);
  }
  const auto level = [&](double sample) {
    sample = std::ldexp(sample, -picture.bit_shift);
    if (picture.full_range || picture.format == Picture::Format::grey) return sample;
    return (std::ldexp(sample, 8 - picture.bits) - 16) / 219 * ((1 << picture.bits) - 1);
  };
  return {level(span.low), level(span.high)};
}

Span range_of_floats(const Raster& raster, int colours, const Rendering& rendering) {
  if (rendering.range) return {(*rendering.range)[0], (*rendering.range)[1]};
  const auto* samples = reinterpret_cast<const float*>(raster.data.data());
  Span span;
  for (int colour = 0; colour < colours; ++colour)
    span.include(samples + colour, raster.data.size() / 4 - colour, raster.channels);
  if (rendering.auto_range && span.low < span.high) return span;
  // Sharpening and resampling overshoot a little.
  constexpr double kOvershoot = 1.5;
  return {0, span.high <= kOvershoot ? 1.0 : span.high <= 255 * kOvershoot ? 255.0 : 65535.0};
}

// `range` is what the output's 0..`top` stands for.
template <class From, class To>
void blend(const Raster& raster, Span range, const Rendering& rendering, float top, int channels, To* to) {
  const auto* from = reinterpret_cast<const From*>(raster.data.data());
  const int colours = raster.channels < 3 ? 1 : 3;
  const bool has_alpha = raster.channels > colours;
  const float opaque = std::is_integral_v<From> ? top : 1;
  const auto gain = static_cast<float>(top / (range.high - range.low)), low = static_cast<float>(range.low);
  for (size_t pixel = 0; pixel < size_t{1} * raster.width * raster.height; ++pixel, from += raster.channels) {
    const float alpha = has_alpha ? std::clamp(from[colours] / opaque, 0.0F, 1.0F) : 1;
    for (int channel = 0; channel < channels; ++channel) {
      float value = (from[colours == 1 ? 0 : channel] - low) * gain;
      if (raster.premultiplied && alpha > 0) value /= alpha;
      if (rendering.background)
        value =
            value * alpha + (1 - alpha) * top * static_cast<float>((*rendering.background)[channel]) / 255;
      *to++ = static_cast<To>(std::lrint(value > 0 ? std::min(value, top) : 0));
    }
  }
}

}  // namespace

void apply_range(Picture& picture, const Rendering& rendering) {
  if (picture.black != picture.white || (!rendering.range && !rendering.auto_range)) return;
  const Span span = rendering.range ? Span{(*rendering.range)[0], (*rendering.range)[1]} : span_of(picture);
  picture.black = static_cast<float>(span.low);
  picture.white = static_cast<float>(span.high);
}

std::string flatness_of(const Picture& picture) {
  if (picture.bits <= 8) return "";
  const Span span = span_of(picture);
  const int top = (1 << picture.bits) - 1;
  if (span.low == span.high || span.high - span.low > top / 16.0) return "";
  return text(
      "its samples cover only {:.1f}% of their range, so it looks flat; --range LOW,HIGH or --range auto "
      "stretches them",
      100 * (span.high - span.low) / top);
}

Picture::Transfer transfer_for(int characteristics) {
  constexpr int kPq = 16, kHlg = 18;
  return characteristics == kPq    ? Picture::Transfer::pq
         : characteristics == kHlg ? Picture::Transfer::hlg
                                   : Picture::Transfer::standard;
}

Raster::Raster(int64_t width, int64_t height, int channels, int bits)
    : width(static_cast<int>(width)), height(static_cast<int>(height)), channels(channels), bits(bits) {
  check_size(width, height);
  data.resize(pitch() * height);
}

Frame render(const Raster& raster, const Rendering& rendering, const BufferPool& pool) {
  const int colours = raster.channels < 3 ? 1 : 3;
  const int channels = raster.channels > colours && rendering.background ? 3 : colours;
  const int bits = std::min(raster.bits, 16);
  const auto top = static_cast<float>((1 << bits) - 1);
  BlankFrame blank = make_frame(raster.width, raster.height, channels, bits, pool);
  auto* wide = reinterpret_cast<uint16_t*>(blank.pixels);
  if (raster.bits == Raster::kFloat) {
    blend<float>(raster, range_of_floats(raster, colours, rendering), rendering, top, channels, wide);
    blank.frame.picture.white = top;
  } else if (raster.channels == colours) {
    std::memcpy(blank.pixels, raster.data.data(), raster.data.size());
  } else if (bits > 8) {
    blend<uint16_t>(raster, {0, top}, rendering, top, channels, wide);
  } else {
    blend<uint8_t>(raster, {0, top}, rendering, top, channels, blank.pixels);
  }
  return std::move(blank.frame);
}

}  // namespace darter::media
