// Preprocessing on the CPU, for as many output rows at a time as a vector has lanes.
//
//   source rows  --vertical filter-->  lines [lane][sample]      vectors along a row
//                --transpose-------->  columns [sample]          from here on, lane i is output row i
//                --horizontal filter-> components [3][column]
//                --colour, normalise-> output
//
// So neither filter gathers or sums across lanes. One source is inlined into a function for each instruction
// set.
#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "base/shape.h"
#include "vision/preprocess/kernels.h"
#include "vision/preprocess/tone.h"

#define DARTER_INLINE [[gnu::always_inline]] inline

namespace darter::vision {
namespace {

struct Band {
  const Resampling& resampling;
  const Normalisation& normalisation;
  const float* tables;
  int begin, end;  // Rows of the picture's part of the output.
  DType dtype;
  void* output;
};

template <class T>
DARTER_INLINE void put(T* to, float value) {
  *to = static_cast<T>(std::is_integral_v<T> ? value + 0.5F : value);
}

template <int L>
struct Vectors {
  // NOLINTBEGIN(modernize-use-using): GCC drops a dependent vector_size from an alias.
  typedef float Floats __attribute__((vector_size(4 * L), aligned(4), may_alias));
  typedef int Ints __attribute__((vector_size(4 * L)));
  // NOLINTEND(modernize-use-using)
};

template <int L>
struct Kernel {
  using Floats = typename Vectors<L>::Floats;
  using Ints = typename Vectors<L>::Ints;

  DARTER_INLINE static Floats& at(float* values, ptrdiff_t index) {
    return *reinterpret_cast<Floats*>(values + index * L);
  }

  template <class Sample>
  DARTER_INLINE static void filter_rows(const uint8_t* first_row, ptrdiff_t pitch, const float* weights,
                                        ptrdiff_t weight_step, int taps, int samples, float* line) {
    const auto row = [&](int tap) { return reinterpret_cast<const Sample*>(first_row + tap * pitch); };
    constexpr int kChains = 4;  // Sums side by side, to hide the latency of a multiply-add.
    int x = 0;
    for (; x + kChains * L <= samples; x += kChains * L) {
      Floats sums[kChains] = {};
      for (int tap = 0; tap < taps; ++tap) {
#pragma GCC unroll 4
        for (int chain = 0; chain < kChains; ++chain) {
          const Sample* source = row(tap) + x + chain * L;
          Ints widened{};
#pragma GCC unroll 16
          for (int lane = 0; lane < L; ++lane) widened[lane] = source[lane];
          sums[chain] += weights[tap * weight_step] * __builtin_convertvector(widened, Floats);
        }
      }
#pragma GCC unroll 4
      for (int chain = 0; chain < kChains; ++chain) at(line + x, chain) = sums[chain];
      // The last round steps back to end with the row, and computes some samples again.
      if (x + kChains * L < samples) x = std::min(x, samples - 2 * kChains * L);
    }
    for (; x < samples; ++x) {
      line[x] = 0;
      for (int tap = 0; tap < taps; ++tap) line[x] += weights[tap * weight_step] * row(tap)[x];
    }
  }

  // Interleaving the first half of the vectors with the second, log2(L) times over, transposes them.
  template <int... I>
  DARTER_INLINE static void transpose(float* lines, ptrdiff_t pitch, float* columns,
                                      std::integer_sequence<int, I...> /*lanes*/) {
    Floats block[L] = {at(lines + I * pitch, 0)...};
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctz(L); ++round) {
      const Floats from[L] = {block[I]...};
#pragma GCC unroll 8
      for (int i = 0; i < L / 2; ++i) {
        block[2 * i] = __builtin_shufflevector(from[i], from[i + L / 2], (I / 2 + I % 2 * L)...);
        block[2 * i + 1] = __builtin_shufflevector(from[i], from[i + L / 2], (I / 2 + I % 2 * L + L / 2)...);
      }
    }
    ((at(columns, I) = block[I]), ...);
  }

  DARTER_INLINE static void resample_plane(const Band& band, const PlaneTaps& plane, int row, int rows,
                                           float* components) {
    const Resampling& resampling = band.resampling;
    const float* x_firsts = band.tables + plane.x.offset;
    const float* y_firsts = band.tables + plane.y.offset;
    const auto low = static_cast<int>(std::min(x_firsts[0], x_firsts[resampling.width - 1]));
    const auto high = static_cast<int>(std::max(x_firsts[0], x_firsts[resampling.width - 1])) + plane.x.count;
    const int samples = (high - low) * plane.channels;
    const ptrdiff_t pitch = round_up(samples, L);

    thread_local std::vector<float> scratch;
    if (scratch.size() < 2 * L * pitch) scratch.resize(2 * L * pitch);
    float* lines = scratch.data();
    float* columns = lines + L * pitch;

    for (int lane = 0; lane < rows; ++lane) {
      const uint8_t* source = plane.data + static_cast<ptrdiff_t>(y_firsts[row + lane]) * plane.pitch +
                              low * plane.channels * (resampling.wide ? 2 : 1);
      const float* weights = y_firsts + resampling.height + row + lane;
      float* line = lines + lane * pitch;
      if (resampling.wide) {
        filter_rows<uint16_t>(source, plane.pitch, weights, resampling.height, plane.y.count, samples, line);
      } else {
        filter_rows<uint8_t>(source, plane.pitch, weights, resampling.height, plane.y.count, samples, line);
      }
    }
    for (ptrdiff_t x = 0; x < pitch; x += L) {
      transpose(lines + x, pitch, columns + x * L, std::make_integer_sequence<int, L>());
    }
    for (int x = 0; x < resampling.width; ++x) {
      const int first = (static_cast<int>(x_firsts[x]) - low) * plane.channels;
      for (int channel = 0; channel < plane.channels; ++channel) {
        Floats sum{};
        for (int tap = 0; tap < plane.x.count; ++tap) {
          sum += x_firsts[(tap + 1) * resampling.width + x] *
                 at(columns, first + tap * plane.channels + channel);
        }
        at(components, channel * resampling.width + x) = sum;
      }
    }
  }

  DARTER_INLINE static void map_lanes(const float* curves, Floats (&rgb)[3]) {
    float lanes[3][L];
    std::memcpy(lanes, rgb, sizeof lanes);
    for (int lane = 0; lane < L; ++lane) map_tones(curves, lanes[0][lane], lanes[1][lane], lanes[2][lane]);
    std::memcpy(rgb, lanes, sizeof lanes);
  }

  // Replaces the components by the output's channels.
  template <bool kMapsTones>
  DARTER_INLINE static void convert_colours(const Band& band, float* components) {
    const Affine to_rgb = band.resampling.to_rgb, from_rgb = band.normalisation.from_rgb;
    const int width = band.resampling.width;
    for (int x = 0; x < width; ++x) {
      Floats rgb[3];
#pragma GCC unroll 3
      for (int i = 0; i < 3; ++i) {
        const float* m = to_rgb.rows[i];
        rgb[i] = m[3] + m[0] * at(components, x) + m[1] * at(components, width + x) +
                 m[2] * at(components, 2 * width + x);
        rgb[i] = rgb[i] > 0 ? rgb[i] : 0;
        rgb[i] = rgb[i] < 255 ? rgb[i] : 255;
      }
      if constexpr (kMapsTones) map_lanes(band.tables + band.resampling.tone_curves, rgb);
#pragma GCC unroll 3
      for (int i = 0; i < 3; ++i) {
        const float* m = from_rgb.rows[i];
        at(components, i * width + x) = m[3] + m[0] * rgb[0] + m[1] * rgb[1] + m[2] * rgb[2];
      }
    }
  }

  template <class T>
  DARTER_INLINE static void store(const Band& band, int row, int rows, const float* values) {
    const Resampling& resampling = band.resampling;
    const ptrdiff_t channels = band.normalisation.channels, width = resampling.width,
                    step = resampling.column_step * channels;
    for (int lane = 0; lane < rows; ++lane) {
      T* to = static_cast<T*>(band.output) + (resampling.top + row + lane) * resampling.row_step * channels +
              resampling.left * step;
      for (ptrdiff_t x = 0; x < width; ++x, to += step) {
        put(to, values[x * L + lane]);
        if (channels == 1) continue;
        put(to + 1, values[(width + x) * L + lane]);
        put(to + 2, values[(2 * width + x) * L + lane]);
      }
    }
  }

  DARTER_INLINE static void run(const Band& band) {
    const Resampling& resampling = band.resampling;
    // A grey picture leaves two components as they were, which is finite, and gives them no weight.
    thread_local std::vector<float> components;
    components.resize(size_t{3} * L * resampling.width);
    for (int row = band.begin; row < band.end; row += L) {
      const int rows = std::min(L, band.end - row);
      float* next = components.data();
      for (const PlaneTaps& plane : std::span(resampling.planes, resampling.plane_count)) {
        resample_plane(band, plane, row, rows, next);
        next += plane.channels * resampling.width * L;
      }
      if (resampling.tone_curves >= 0) {
        convert_colours<true>(band, components.data());
      } else {
        convert_colours<false>(band, components.data());
      }
      if (band.dtype == DType::u8) {
        store<uint8_t>(band, row, rows, components.data());
      } else {
        store<float>(band, row, rows, components.data());
      }
    }
  }
};

#ifdef __x86_64__
[[gnu::target("avx512f,avx512bw,avx512vl,fma")]] void run_avx512(const Band& band) { Kernel<16>::run(band); }
[[gnu::target("avx2,fma")]] void run_avx2(const Band& band) { Kernel<8>::run(band); }
#endif

template <class T>
void fill_border(const Resampling& resampling, const Normalisation& normalisation, int begin, int end,
                 T* output) {
  const auto fill = [&](ptrdiff_t row, int from, int to) {
    for (ptrdiff_t column = from; column < to; ++column) {
      T* pixel =
          output + (row * resampling.row_step + column * resampling.column_step) * normalisation.channels;
      for (int channel = 0; channel < normalisation.channels; ++channel)
        put(pixel + channel, normalisation.fill[channel]);
    }
  };
  for (int row = begin; row < end; ++row) {
    const bool bare = row < resampling.top || row >= resampling.top + resampling.height;
    fill(row, 0, resampling.left);
    fill(row, bare ? resampling.left : resampling.left + resampling.width, resampling.columns);
  }
}

}  // namespace

int widest_lanes() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) return 16;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 8;
#endif
  return 4;
}

void resample_band(const Resampling& resampling, const Normalisation& normalisation, const float* tables,
                   int band, DType dtype, void* output, [[maybe_unused]] int lanes) {
  const int begin = band * kBandRows, end = std::min(begin + kBandRows, resampling.rows);
  if (dtype == DType::u8) {
    fill_border(resampling, normalisation, begin, end, static_cast<uint8_t*>(output));
  } else {
    fill_border(resampling, normalisation, begin, end, static_cast<float*>(output));
  }
  const Band work{resampling,
                  normalisation,
                  tables,
                  std::max(begin - resampling.top, 0),
                  std::min(end - resampling.top, resampling.height),
                  dtype,
                  output};
#ifdef __x86_64__
  if (lanes == 16) return run_avx512(work);
  if (lanes == 8) return run_avx2(work);
#endif
  Kernel<4>::run(work);
}

}  // namespace darter::vision
