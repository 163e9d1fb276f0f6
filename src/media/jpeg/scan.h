// A sequential JPEG (ITU-T T.81) as the kernels see it. Their code also compiles for the host, where the
// tests hold it against libjpeg.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define DARTER_JPEG_CODE __host__ __device__ inline
#define DARTER_JPEG_PRAGMA(words) _Pragma(#words)
#define DARTER_JPEG_UNROLL(times) DARTER_JPEG_PRAGMA(unroll times)
#else
#define DARTER_JPEG_CODE inline
#define DARTER_JPEG_UNROLL(times)
#endif

namespace darter::media::jpeg {

constexpr int kBlockSide = 8, kCoefficients = 64, kLongestCode = 16;
// A position in bits shares a word with a block's place in its MCU.
constexpr uint32_t kMostScanBytes = (1U << 25) - 1024;
// The zeros behind the data, into which the longest block may run.
constexpr uint32_t kSlackBytes = 288;

struct HuffmanTable {
  static constexpr int kQuickBits = 10;

  uint16_t quick[1 << kQuickBits];  // The length times 256, plus the symbol. Zero for a longer code.
  // By length: the first code that is too large for it, and what to add to a code to find its symbol.
  int32_t limits[kLongestCode + 1], offsets[kLongestCode + 1];
  uint8_t symbols[256];
};

// For DC coefficients, and then for AC coefficients.
struct HuffmanTables {
  HuffmanTable of[4];
};

struct Component {
  int side;                  // Of a block's samples: 8, or fewer at a reduced scale.
  int across, down;          // Its blocks in an MCU.
  int width, height;         // The samples that lie in the picture.
  int stretch_x, stretch_y;  // The pixels that a sample covers: 1 or 2.
  bool interpolated;
  int pitch;
  uint32_t offset;                // Of its plane, in the picture's samples.
  uint16_t steps[kCoefficients];  // Of the quantiser, in zigzag order.
};

// The start of a block of memory. The entropy-coded data follows, without its stuffed bytes and markers.
struct alignas(16) Scan {
  HuffmanTables tables;
  Component components[3];
  uint8_t unzigzag[kCoefficients];
  int component_count;
  uint32_t luma_blocks, mcu_blocks;  // In an MCU, where each chroma component has one.
  uint32_t mcus_across, blocks;
  uint32_t dc_tables, ac_tables;  // Two bits for each block of an MCU.
  uint32_t bits;
  // With restart markers: the bit at which each interval starts, and then `bits`, lie this many words in.
  uint32_t intervals, interval_blocks, interval_starts;
  int width, height;  // Of the pixels.

  DARTER_JPEG_CODE const uint32_t* words() const { return reinterpret_cast<const uint32_t*>(this + 1); }
};

// What is needed to decode one block apart from the others.
struct alignas(8) BlockStart {
  uint32_t bit;  // Of its first AC coefficient.
  int32_t dc;
};

struct Outcome {
  bool complete = false, damaged = false;

  bool is_sound() const { return complete && !damaged; }
};

// One picture's memory.
struct Job {
  Scan* scan;
  BlockStart* starts;
  uint8_t* samples;
  uint8_t* pixels;  // Dense RGB.
  Outcome* outcome;
  // In pinned memory, from which a kernel first fetches so many bytes into `scan`.
  const void* source;
  uint32_t source_bytes;
};

// Queues the decoding of jobs on a CUDA stream. `blocks` and `pixels` are
// the sums over them all. It exists only in builds with CUDA.
void decode_on_gpu(const Job* jobs, int count, size_t blocks, size_t pixels, void* stream);

}  // namespace darter::media::jpeg
