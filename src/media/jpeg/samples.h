// From a block's coefficients to samples, and from those to pixels. The integer weights and the rounding are
// those of libjpeg's accurate transform and smooth upsampling, so a picture is the same on either device.
#pragma once

#include "media/jpeg/huffman.h"

namespace darter::media::jpeg {

constexpr int kWeightBits = 13, kBitsBetweenPasses = 2;

DARTER_JPEG_CODE int clamp_to(int value, int highest) {
  return value < 0 ? 0 : value < highest ? value : highest;
}

// The inverse DCT along one axis. With fewer than eight outputs, each is the mean of its neighbours, and is
// scaled up by their number. Sums wrap around, since damaged data may overflow them.
template <int kSide>
DARTER_JPEG_CODE void transform(const int* in, int step, int shift, int (&out)[kSide]) {
  constexpr int kWeights[7][kBlockSide] = {
      {8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260},       // Eight outputs.
      {8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436},  //
      {8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633},    //
      {8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363},   //
      {16384, 20995, 15137, 7373, 0, -4926, -6270, -4176},      // Four.
      {16384, 8697, -15137, -17799, 0, 11893, 6270, -1730},     //
      {32768, 29692, 0, -10426, 0, 6967, 0, -5906}};            // Two.
  shift += kSide == 8 ? 0 : kSide == 4 ? 1 : 2;
  DARTER_JPEG_UNROLL(8)
  for (int i = 0; i < kSide / 2; ++i) {
    uint32_t sums[2] = {1U << (shift - 1), 0};  // Over the even and the odd frequencies.
    DARTER_JPEG_UNROLL(8)
    for (int k = 0; k < kBlockSide; ++k)
      sums[k % 2] += static_cast<uint32_t>(kWeights[kBlockSide - kSide + i][k]) * in[k * step];
    out[i] = static_cast<int>(sums[0] + sums[1]) >> shift;
    out[kSide - 1 - i] = static_cast<int>(sums[0] - sums[1]) >> shift;
  }
}

template <int kSide, int kStep>
DARTER_JPEG_CODE void write_samples(int* block, uint8_t* samples, int pitch) {
  struct alignas(kSide) Row {
    uint8_t samples[kSide];
  };
  int out[kSide];
  DARTER_JPEG_UNROLL(1)
  for (int column = 0; column < kBlockSide; ++column) {
    transform(block + column * kStep, kBlockSide * kStep, kWeightBits - kBitsBetweenPasses, out);
    DARTER_JPEG_UNROLL(8)
    for (int y = 0; y < kSide; ++y) block[(y * kBlockSide + column) * kStep] = out[y];
  }
  DARTER_JPEG_UNROLL(1)
  for (int y = 0; y < kSide; ++y, samples += pitch) {
    transform(block + y * kBlockSide * kStep, kStep, kWeightBits + kBitsBetweenPasses + 3, out);
    Row row;
    DARTER_JPEG_UNROLL(8)
    for (int x = 0; x < kSide; ++x) row.samples[x] = clamp_to(out[x] + 128, 255);
    *reinterpret_cast<Row*>(samples) = row;
  }
}

// `block` has room for 64 numbers that lie kStep apart.
template <int kStep>
DARTER_JPEG_CODE void decode_block(const Job& job, uint32_t index, int* block) {
  // No picture of 8 bits has a larger one, and libjpeg's vector code would saturate.
  constexpr int kLargestCoefficient = 2047;
  const Scan& scan = *job.scan;
  const uint32_t mcu = index / scan.mcu_blocks, slot = index % scan.mcu_blocks;
  const bool is_luma = slot < scan.luma_blocks;
  const Component& component = scan.components[is_luma ? 0 : slot - scan.luma_blocks + 1];
  const int side = component.side, pitch = component.pitch;
  bool sound = true;
  const auto dequantise = [&](int value, int position) {
    const int coefficient = static_cast<int16_t>(value) * component.steps[position];
    sound &= coefficient >= -kLargestCoefficient && coefficient <= kLargestCoefficient;
    return coefficient;
  };

  const BlockStart start = job.starts[index];
  block[0] = dequantise(start.dc, 0);
  if (side > 1) {
    for (int i = 1; i < kCoefficients; ++i) block[i * kStep] = 0;
    BitReader reader(scan.words(), start.bit);
    const HuffmanTable& table = scan.tables.of[scan.ac_tables >> 2 * slot & 3];
    for (int position = 1; position < kCoefficients;) {
      const Symbol symbol = read_symbol(reader, table);
      position = symbol.advance(position);
      if (symbol.size > 0 && position <= kCoefficients)
        block[scan.unzigzag[position - 1] * kStep] = dequantise(symbol.value, position - 1);
    }
  }
  if (!sound) job.outcome->damaged = true;

  const uint32_t within = is_luma ? slot : 0;
  const size_t x = mcu % scan.mcus_across * component.across + within % component.across;
  const size_t y = mcu / scan.mcus_across * component.down + within / component.across;
  uint8_t* samples = job.samples + component.offset + (y * pitch + x) * side;
  if (side == 8) write_samples<8, kStep>(block, samples, pitch);
  if (side == 4) write_samples<4, kStep>(block, samples, pitch);
  if (side == 2) write_samples<2, kStep>(block, samples, pitch);
  if (side == 1) *samples = clamp_to((block[0] >> 3) + (block[0] >> 2 & 1) + 128, 255);
}

// A stretched axis mixes the nearest sample with the next nearest, three to one. The rounding alternates, so
// that it has no bias.
DARTER_JPEG_CODE int sample_at(const Job& job, const Component& component, int x, int y) {
  const bool wide = component.stretch_x == 2, tall = component.stretch_y == 2;
  const int column = wide ? x / 2 : x, row = tall ? y / 2 : y;
  const uint8_t* plane = job.samples + component.offset;
  const uint8_t* near = plane + static_cast<size_t>(row) * component.pitch;
  if (!component.interpolated) return near[column];
  const int other_row = tall ? clamp_to(row + (y % 2 == 1 ? 1 : -1), component.height - 1) : row;
  const uint8_t* far = plane + static_cast<size_t>(other_row) * component.pitch;
  const int other = wide ? clamp_to(column + (x % 2 == 1 ? 1 : -1), component.width - 1) : column;
  const int rounding = wide && tall ? 8 - x % 2 : 4 + 4 * ((wide ? x : y) % 2);
  return (9 * near[column] + 3 * (far[column] + near[other]) + far[other] + rounding) >> 4;
}

// By JFIF's matrix, in 16 fractional bits.
DARTER_JPEG_CODE void write_pixel(const Job& job, uint32_t index) {
  constexpr int kHalf = 1 << 15;
  const Scan& scan = *job.scan;
  const auto x = static_cast<int>(index % scan.width), y = static_cast<int>(index / scan.width);
  const int luma = job.samples[static_cast<size_t>(y) * scan.components[0].pitch + x];
  const bool grey = scan.component_count == 1;
  const int blue = grey ? 0 : sample_at(job, scan.components[1], x, y) - 128;
  const int red = grey ? 0 : sample_at(job, scan.components[2], x, y) - 128;
  uint8_t* pixel = job.pixels + size_t{3} * index;
  pixel[0] = clamp_to(luma + ((91881 * red + kHalf) >> 16), 255);
  pixel[1] = clamp_to(luma + ((kHalf - 22554 * blue - 46802 * red) >> 16), 255);
  pixel[2] = clamp_to(luma + ((116130 * blue + kHalf) >> 16), 255);
}

}  // namespace darter::media::jpeg
