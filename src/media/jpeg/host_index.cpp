// Finds where each block of a scan starts, on one core. Only the lengths of the AC codes matter for that, so
// it takes well under half as long as decoding does.
#include <array>
#include <cstring>

#include "base/shape.h"
#include "media/jpeg/coded.h"
#include "media/jpeg/huffman.h"

namespace darter::media {
namespace {

using jpeg::HuffmanTable;
using jpeg::kCoefficients;

// Beyond any position that a run of zeros can reach.
constexpr int kEndOfBlock = 128;

class AcSkipper {
 public:
  explicit AcSkipper(const HuffmanTable& table) : table_(table) {
    for (size_t i = 0; i < skips_.size(); ++i) {
      const int entry = table.quick[i];
      if (entry != 0)
        skips_[i] = {static_cast<uint8_t>((entry >> 8) + (entry & 15)),
                     positions_of(entry >> 4 & 15, entry & 15)};
    }
  }

  // Moves `bit` past a block's AC coefficients. False if they are damaged.
  bool skip(const uint32_t* words, uint32_t& bit) const {
    int position = 1;
    while (position < kCoefficients) {
      uint64_t window = 0;
      std::memcpy(&window, reinterpret_cast<const uint8_t*>(words) + bit / 8, sizeof window);
      window = __builtin_bswap64(window) << bit % 8;
      Skip skip = skips_[window >> kUnused];
      if (skip.bits == 0) {
        jpeg::BitReader reader(words, bit);
        const jpeg::Symbol symbol = read_symbol(reader, table_);
        if (!symbol.valid) return false;
        skip = {static_cast<uint8_t>(reader.position() - bit), positions_of(symbol.run, symbol.size)};
      } else if (position + skip.positions < kCoefficients) {
        // The window holds a second code. A long one is skipped by nothing.
        const Skip second = skips_[window << skip.bits >> kUnused];
        bit += second.bits;
        position += second.positions;
      }
      bit += skip.bits;
      position += skip.positions;
    }
    return position == kCoefficients || position > kEndOfBlock;
  }

 private:
  static constexpr int kUnused = 64 - HuffmanTable::kQuickBits;
  struct Skip {
    uint8_t bits, positions;
  };

  static uint8_t positions_of(int run, int size) { return size > 0 || run == 15 ? run + 1 : kEndOfBlock; }

  const HuffmanTable& table_;
  std::array<Skip, 1 << HuffmanTable::kQuickBits> skips_{};  // Zero for a longer code.
};

bool find_starts(const jpeg::Scan& scan, jpeg::BlockStart* starts) {
  const std::array skippers{AcSkipper(scan.tables.of[2]), AcSkipper(scan.tables.of[3])};
  std::array<uint32_t, 3> predictions{};
  uint32_t bit = 0;
  for (uint32_t block = 0, slot = 0; block < scan.blocks;
       ++block, slot = slot + 1 == scan.mcu_blocks ? 0 : slot + 1) {
    if (bit >= scan.bits) return false;
    jpeg::BitReader reader(scan.words(), bit);
    const jpeg::Symbol symbol = read_symbol(reader, scan.tables.of[scan.dc_tables >> 2 * slot & 3]);
    uint32_t& prediction = predictions[slot < scan.luma_blocks ? 0 : slot - scan.luma_blocks + 1];
    prediction += symbol.value;
    bit = reader.position();
    starts[block] = {bit, static_cast<int32_t>(prediction)};
    if (!symbol.valid || !skippers[scan.ac_tables >> 2 * slot & 1].skip(scan.words(), bit)) return false;
  }
  return bit <= scan.bits;
}

}  // namespace

bool index_on_host(CodedJpeg& coded, const BufferPool& pool) {
  const auto& scan = *reinterpret_cast<const jpeg::Scan*>(coded.scan.get());
  if (scan.intervals > 0) return true;
  const size_t offset = round_up(coded.bytes, alignof(jpeg::BlockStart)),
               bytes = offset + scan.blocks * sizeof(jpeg::BlockStart);
  std::shared_ptr<uint8_t> longer = pool.take(bytes);
  if (!find_starts(scan, reinterpret_cast<jpeg::BlockStart*>(longer.get() + offset))) return false;
  std::memcpy(longer.get(), coded.scan.get(), coded.bytes);
  coded.scan = std::move(longer);
  coded.bytes = bytes;
  coded.starts_offset = offset;
  return true;
}

}  // namespace darter::media
