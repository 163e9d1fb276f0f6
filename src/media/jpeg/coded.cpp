#include "media/jpeg/coded.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <new>
#include <span>

// jpeglib.h needs <cstdio> before it.
#include <jpeglib.h>

#include "base/shape.h"
#include "media/jpeg/scan.h"

namespace darter::media {
namespace {

using jpeg::kBlockSide;

// One thread decodes each.
constexpr uint32_t kLongestIntervalBits = 1 << 20;

// Codes are given out in order of their length (T.81, annex C). False if they do not fit.
bool build(const JHUFF_TBL& given, int largest_symbol, jpeg::HuffmanTable& table) {
  constexpr int kQuickBits = jpeg::HuffmanTable::kQuickBits;
  for (int length = 1, code = 0, index = 0; length <= jpeg::kLongestCode; ++length, code *= 2) {
    table.offsets[length] = index - code;
    table.limits[length] = code + given.bits[length];
    if (table.limits[length] >= 1 << length || index + given.bits[length] > std::ssize(table.symbols))
      return false;
    for (; code < table.limits[length]; ++code, ++index) {
      const int symbol = table.symbols[index] = given.huffval[index], spare = kQuickBits - length;
      if (symbol > largest_symbol) return false;
      if (spare >= 0) std::fill_n(table.quick + (code << spare), 1 << spare, length << 8 | symbol);
    }
  }
  return true;
}

bool set_tables(const jpeg_decompress_struct& info, jpeg::Scan& scan) {
  unsigned built = 0;
  for (uint32_t slot = 0; slot < scan.mcu_blocks; ++slot) {
    const jpeg_component_info& given =
        info.comp_info[slot < scan.luma_blocks ? 0 : slot - scan.luma_blocks + 1];
    if (given.dc_tbl_no > 1 || given.ac_tbl_no > 1) return false;
    scan.dc_tables |= given.dc_tbl_no << 2 * slot;
    scan.ac_tables |= (2 + given.ac_tbl_no) << 2 * slot;
    for (const int index : {given.dc_tbl_no, 2 + given.ac_tbl_no}) {
      if (built >> index & 1) continue;
      const JHUFF_TBL* table = index < 2 ? info.dc_huff_tbl_ptrs[index] : info.ac_huff_tbl_ptrs[index - 2];
      if (!table || !build(*table, index < 2 ? 15 : 255, scan.tables.of[index])) return false;
      built |= 1 << index;
    }
  }
  return true;
}

void set_zigzag(jpeg::Scan& scan) {
  for (int diagonal = 0, position = 0; diagonal < 2 * kBlockSide - 1; ++diagonal) {
    for (int i = std::max(diagonal - kBlockSide + 1, 0); i <= std::min(diagonal, kBlockSide - 1); ++i) {
      const int row = diagonal % 2 == 1 ? i : diagonal - i;
      scan.unzigzag[position++] = row * kBlockSide + diagonal - row;
    }
  }
}

// Gives the bytes of all the planes, or zero if the components are not laid out as usual.
size_t set_components(const jpeg_decompress_struct& info, jpeg::Scan& scan) {
  // A lone component has one block in an MCU, whatever its factors say.
  const bool grey = info.num_components == 1;
  const int across = grey ? 1 : info.max_h_samp_factor, down = grey ? 1 : info.max_v_samp_factor;
  const int side = kBlockSide / static_cast<int>(info.scale_denom);
  if (across > 2 || down > 2) return 0;
  const uint32_t mcus_down = ceil_div(info.image_height, 1U * down * kBlockSide);
  scan.mcus_across = ceil_div(info.image_width, 1U * across * kBlockSide);
  scan.luma_blocks = across * down;
  scan.mcu_blocks = scan.luma_blocks + info.num_components - 1;
  scan.blocks = scan.mcus_across * mcus_down * scan.mcu_blocks;
  size_t bytes = 0;
  for (int index = 0; index < info.num_components; ++index) {
    const jpeg_component_info& given = info.comp_info[index];
    jpeg::Component& component = scan.components[index];
    component.across = index == 0 ? across : 1;
    component.down = index == 0 ? down : 1;
    if (info.cur_comp_info[index] != &given || given.quant_tbl_no >= NUM_QUANT_TBLS ||
        !info.quant_tbl_ptrs[given.quant_tbl_no] ||
        (!grey && (given.h_samp_factor != component.across || given.v_samp_factor != component.down))) {
      return 0;
    }
    // At a reduced scale, 4:2:0 chroma is reduced less, and so needs no upsampling.
    component.side = index > 0 && scan.luma_blocks == 4 && side < kBlockSide ? 2 * side : side;
    component.stretch_x = across * side / (component.across * component.side);
    component.stretch_y = down * side / (component.down * component.side);
    component.width = static_cast<int>(given.downsampled_width);
    component.height = static_cast<int>(given.downsampled_height);
    component.interpolated =
        side > 1 && (component.stretch_x == 2 ? component.width > 2 : component.stretch_y == 2);
    component.pitch = static_cast<int>(scan.mcus_across) * component.across * component.side;
    component.offset = bytes;
    bytes += round_up(size_t{mcus_down} * component.down * component.side * component.pitch, size_t{16});
    for (int position = 0; position < jpeg::kCoefficients; ++position)
      component.steps[position] = info.quant_tbl_ptrs[given.quant_tbl_no]->quantval[scan.unzigzag[position]];
  }
  return bytes;
}

// Copies the data up to the end of the image, without the zero after each 0xff and without restart markers.
// False if any other marker comes, or if one is missing.
bool unstuff(std::string_view data, jpeg::Scan& scan, uint8_t* to, std::span<uint32_t> starts) {
  constexpr uint8_t kFirstRestart = 0xd0, kEndOfImage = 0xd9;
  size_t size = 0;
  uint32_t interval = 0;
  for (starts[0] = 0;;) {
    const size_t plain = data.find('\xff'), code = data.find_first_not_of('\xff', plain);
    if (code == std::string_view::npos) return false;
    std::memcpy(to + size, data.data(), plain);
    size += plain;
    const auto marker = static_cast<uint8_t>(data[code]);
    data.remove_prefix(code + 1);
    if (size >= jpeg::kMostScanBytes) return false;
    if (marker == 0 && code == plain + 1) {
      to[size++] = 0xff;
      continue;
    }
    const bool is_last = interval + 2 == starts.size();
    if (marker != (is_last ? kEndOfImage : kFirstRestart + interval % 8)) return false;
    scan.bits = starts[++interval] = 8 * size;
    if (scan.intervals > 0 && scan.bits - starts[interval - 1] > kLongestIntervalBits) return false;
    if (is_last) break;
  }
  std::memset(to + size, 0, jpeg::kSlackBytes);
  return true;
}

}  // namespace

std::optional<CodedJpeg> pack_scan(const jpeg_decompress_struct& info, const Picture& picture,
                                   std::string_view data, const BufferPool& pool) {
  if (info.progressive_mode || info.arith_code || info.data_precision != 8 ||
      (info.jpeg_color_space != JCS_YCbCr && info.jpeg_color_space != JCS_GRAYSCALE) ||
      info.comps_in_scan != info.num_components || info.Ss != 0 || info.Se != jpeg::kCoefficients - 1) {
    return std::nullopt;
  }
  jpeg::Scan scan{.component_count = info.num_components, .width = picture.width, .height = picture.height};
  set_zigzag(scan);
  CodedJpeg coded{.picture = picture, .sample_bytes = set_components(info, scan)};
  if (coded.sample_bytes == 0 || !set_tables(info, scan)) return std::nullopt;
  scan.interval_blocks = info.restart_interval * scan.mcu_blocks;
  if (scan.interval_blocks > 0) scan.intervals = ceil_div(scan.blocks, scan.interval_blocks);

  data = data.substr(0, jpeg::kMostScanBytes);
  std::vector<uint32_t> starts(std::max(scan.intervals, 1U) + 1);
  const size_t starts_bytes = std::span(starts).size_bytes();
  coded.scan = pool.take(sizeof scan + data.size() + jpeg::kSlackBytes + starts_bytes);
  uint8_t* const words = coded.scan.get() + sizeof scan;
  // No block is shorter than two bits.
  if (!unstuff(data, scan, words, starts) || scan.bits / 2 < scan.blocks) return std::nullopt;
  scan.interval_starts = (scan.bits / 8 + jpeg::kSlackBytes) / 4;
  std::memcpy(words + size_t{4} * scan.interval_starts, starts.data(), starts_bytes);
  new (coded.scan.get()) jpeg::Scan(scan);
  coded.bytes = sizeof scan + size_t{4} * scan.interval_starts + starts_bytes;
  return coded;
}

}  // namespace darter::media
