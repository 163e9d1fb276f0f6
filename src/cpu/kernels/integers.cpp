// From u8 to what the integer products read, and from their sums back to u8 or floats.
#include "cpu/kernels/kernels.h"

namespace darter::cpu::DARTER_ISA {
namespace {

// `count` is a multiple of eight, and may exceed the lanes. The steps to store lie in 0..255.
#if defined(__AVX512F__)
DARTER_INLINE Ints load_steps(const uint8_t* from, int64_t count) {
  return reinterpret_cast<Ints>(
      _mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(count < kLanes ? 0xff : 0xffff, from)));
}
DARTER_INLINE void store_steps(uint8_t* to, Ints steps, int64_t count) {
  _mm_mask_storeu_epi8(to, count < kLanes ? 0xff : 0xffff,
                       _mm512_cvtepi32_epi8(reinterpret_cast<__m512i>(steps)));
}
#elif defined(__AVX2__)
DARTER_INLINE Ints load_steps(const uint8_t* from, int64_t /*count*/) {
  return reinterpret_cast<Ints>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
}
DARTER_INLINE void store_steps(uint8_t* to, Ints steps, int64_t /*count*/) {
  const auto wide = reinterpret_cast<__m256i>(steps);
  const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
  _mm_storeu_si64(to, _mm_packus_epi16(halves, halves));
}
#else
DARTER_INLINE Ints load_steps(const uint8_t* from, int64_t /*count*/) {
  return Ints{from[0], from[1], from[2], from[3]};
}
DARTER_INLINE void store_steps(uint8_t* to, Ints steps, int64_t /*count*/) {
  DARTER_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) to[lane] = static_cast<uint8_t>(steps[lane]);
}
#endif

DARTER_INLINE Vec floats_of(Ints v) { return __builtin_convertvector(v, Vec); }

enum class Form : uint8_t { absent, floats, steps };

Form form_of(const MixedRows& rows) { return rows.grid.step != 0 ? Form::steps : Form::floats; }

// y = clamp(x * scale + bias + residual). Without `kScales`, x holds floats that have their scale and bias.
template <bool kScales, Form kResidual, Form kResult>
void finish_rows(const IntegerEpilogue& epilogue, Source x, int64_t rows, int64_t columns, float low,
                 float high) {
  const MixedRows residual = epilogue.residual, y = epilogue.y;
  // For u8 everything is counted in steps, so that one pair of bounds serves the clamp and the range.
  const float unit = kResult == Form::steps ? 1 / y.grid.step : 1;
  const auto zero = static_cast<float>(y.grid.zero);
  const auto bound = [&](float value) {
    return kResult == Form::steps ? at_most(at_least(splat(value * unit), splat(-zero)), splat(255 - zero))
                                  : splat(value);
  };
  const Vec lowest = bound(low), highest = bound(high);
  const float factor = kResidual == Form::steps ? residual.grid.step * unit : unit;
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int64_t count = columns - column;
    const Lanes lanes(count);
    const Vec scale = kScales ? load(epilogue.scale + column) * unit : splat(unit);
    const Vec bias = kScales ? load(epilogue.bias + column) * unit : Vec{};
#pragma GCC unroll 2
    for (int64_t row = 0; row < rows; ++row) {
      const Vec sum = load(x[row] + column);
      Vec v = (kScales ? floats_of(bits_of(sum)) : sum) * scale + bias;
      const int64_t added = row * residual.pitch + column, stored = row * y.pitch + column;
      if constexpr (kResidual == Form::steps)
        v += floats_of(load_steps(static_cast<const uint8_t*>(residual.data) + added, count) -
                       residual.grid.zero) *
             factor;
      if constexpr (kResidual == Form::floats)
        v += lanes.load(static_cast<const float*>(residual.data) + added) * factor;
      if constexpr (kResult == Form::steps) {
        // From 2^23 on, a float's last bits are a whole number. NaN goes to the lower bound.
        const Ints steps =
            bits_of(at_most(v > lowest ? v : lowest, highest) + 0x1.8p23F) + (y.grid.zero - 0x4b400000);
        store_steps(static_cast<uint8_t*>(y.data) + stored, steps, count);
      } else {
        lanes.store(static_cast<float*>(y.data) + stored, at_most(at_least(v, lowest), highest));
      }
    }
  }
}

template <bool kScales>
auto* finisher_for(Form residual, Form result) {
  const auto with = [&]<Form kResult>() {
    if (residual == Form::absent) return finish_rows<kScales, Form::absent, kResult>;
    return residual == Form::steps ? finish_rows<kScales, Form::steps, kResult>
                                   : finish_rows<kScales, Form::floats, kResult>;
  };
  return result == Form::steps ? with.template operator()<Form::steps>()
                               : with.template operator()<Form::floats>();
}

}  // namespace

void finish_integers(const IntegerEpilogue& epilogue, Destination sums, int64_t first_row, int64_t rows,
                     int64_t columns) {
  IntegerEpilogue own = epilogue;
  own.residual.data = epilogue.residual.at(first_row, 0);
  own.y.data = epilogue.y.at(first_row, 0);
  const ir::Activation& activation = epilogue.activation;
  const auto added = [&](ir::Residual when) {
    return epilogue.order == when ? form_of(epilogue.residual) : Form::absent;
  };
  const Source source{sums.data, sums.pitch};
  const bool clips = activation.fn == ir::Fn::clip;
  if (epilogue.order != ir::Residual::after && (clips || activation.fn <= ir::Fn::relu)) {
    const float low = clips ? activation.a : activation.fn == ir::Fn::relu ? 0 : -kInfinity;
    return finisher_for<true>(added(ir::Residual::before), form_of(own.y))(own, source, rows, columns, low,
                                                                           clips ? activation.b : kInfinity);
  }
  IntegerEpilogue in_place = own;
  in_place.y = {sums.data, sums.pitch};
  finisher_for<true>(added(ir::Residual::before), Form::floats)(in_place, source, rows, columns, -kInfinity,
                                                                kInfinity);
  activate(activation, source, {}, rows, columns, sums);
  finisher_for<false>(added(ir::Residual::after), form_of(own.y))(own, source, rows, columns, -kInfinity,
                                                                  kInfinity);
}

void centre_bytes(Source x, int zero, int64_t rows, int64_t columns, Destination y) {
  if (4 * x.pitch == columns && 2 * y.pitch == columns) {
    columns *= rows;
    rows = 1;
  }
  for (int64_t row = 0; row < rows; ++row) {
    const auto* from = reinterpret_cast<const uint8_t*>(x[row]);
    auto* to = reinterpret_cast<char*>(y[row]);
    int64_t column = 0;
#ifdef __AVX2__
    for (; column + 16 <= columns; column += 16) {
      const __m256i wide =
          _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + column)));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + 2 * column),
                          _mm256_sub_epi16(wide, _mm256_set1_epi16(static_cast<int16_t>(zero))));
    }
#endif
    for (; column < columns; ++column) {
      const auto centred = static_cast<int16_t>(from[column] - zero);
      __builtin_memcpy(to + 2 * column, &centred, sizeof centred);
    }
  }
}

void widen_bytes(const uint8_t* x, int64_t count, float* y) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(y + i, floats_of(load_steps(x + i, kLanes)));
  for (; i < count; ++i) y[i] = x[i];
}

void narrow_to_bytes(const float* x, int64_t count, uint8_t* y) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    store_steps(y + i, __builtin_convertvector(load(x + i), Ints), kLanes);
  for (; i < count; ++i) y[i] = static_cast<uint8_t>(x[i]);
}

}  // namespace darter::cpu::DARTER_ISA
