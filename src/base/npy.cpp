#include "base/npy.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <optional>

#include "base/file.h"
#include "base/format.h"

namespace darter {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMostAxes = 64;  // NumPy's own limit.
constexpr size_t kLargestFile = size_t{4} << 30;

struct TypeCode {
  std::string_view code;
  DType dtype;
};
constexpr TypeCode kTypeCodes[] = {{"f4", DType::f32}, {"f2", DType::f16}, {"V2", DType::bf16},
                                   {"f8", DType::f64}, {"i1", DType::i8},  {"u1", DType::u8},
                                   {"i4", DType::i32}, {"i8", DType::i64}, {"b1", DType::boolean}};

struct Header {
  DType dtype;
  bool big_endian, fortran_order;
  Shape shape;
};

// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (1, 3), }
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view header) : rest_(header) {}

  Header parse() {
    std::optional<std::string_view> type;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    expect("{");
    list("}", [&] {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr" && !type) {
        if (take("[")) fail("it holds records, not numbers: save one field of the array");
        type = quoted();
      } else if (key == "fortran_order" && !fortran_order) {
        fortran_order = take("True");
        if (!*fortran_order) expect("False");
      } else if (key == "shape" && !shape) {
        shape = extents();
      } else {
        broken("descr, fortran_order or shape, each once");
      }
    });
    skip_spaces();
    if (!type || !fortran_order || !shape) broken("descr, fortran_order and shape");
    if (!rest_.empty()) broken("its end");
    return {dtype_named(*type), type->starts_with('>'), *fortran_order, *shape};
  }

 private:
  [[noreturn]] static void broken(std::string_view wanted) {
    fail("its header is damaged: expected {}; save it again with numpy.save", wanted);
  }

  static DType dtype_named(std::string_view type) {
    const std::string_view code = type.substr(type.find_first_of("<>|=") == 0 ? 1 : 0);
    for (const TypeCode& known : kTypeCodes) {
      if (known.code == code) return known.dtype;
    }
    fail(
        "its element type '{:.16}' is not supported: use float16, float32, float64, int8, uint8, int32, "
        "int64 or bool",
        type);
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool take(std::string_view token) {
    skip_spaces();
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  void expect(std::string_view token) {
    if (!take(token)) broken(text("'{}'", token));
  }

  // Items with commas between them, and perhaps after them.
  template <class Item>
  void list(std::string_view end, Item item) {
    while (!take(end)) {
      item();
      if (!take(",")) return expect(end);
    }
  }

  std::string_view quoted() {
    const std::string_view quote = take("\"") ? "\"" : "'";
    if (quote == "'") expect(quote);
    const std::string_view content = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(content.size());
    expect(quote);
    return content;
  }

  Shape extents() {
    Shape shape;
    expect("(");
    list(")", [&] {
      if (shape.size() == kMostAxes) fail("it has more than {} axes", kMostAxes);
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), shape.emplace_back());
      if (error != std::errc{}) broken("a dimension");
      rest_.remove_prefix(end - rest_.data());
      take("L");  // Python 2's long integers.
    });
    return shape;
  }

  std::string_view rest_;
};

std::string_view take_bytes(std::string_view& bytes, size_t count) {
  if (bytes.size() < count) fail("it is cut short inside its header");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

Header take_header(std::string_view& bytes) {
  if (bytes.empty()) fail("it is empty");
  if (bytes.starts_with("PK")) fail("it is a zip or .npz archive: save the one array with numpy.save");
  if (!bytes.starts_with(kMagic)) fail("it is not a .npy file: make one with numpy.save");
  const int version = static_cast<uint8_t>(take_bytes(bytes, kMagic.size() + 2)[kMagic.size()]);
  if (version < 1 || version > 3) fail("its format version is {}, and only 1 to 3 are known", version);
  uint32_t length = 0;
  const std::string_view field = take_bytes(bytes, version == 1 ? 2 : 4);
  std::memcpy(&length, field.data(), field.size());
  return HeaderParser(take_bytes(bytes, length)).parse();
}

}  // namespace

Array parse_npy(std::string_view bytes) {
  const Header header = take_header(bytes);
  const size_t size = size_of(header.dtype);
  const size_t wanted = element_count(header.shape) * size;
  if (bytes.size() != wanted) {
    fail("it is {}: {} {} takes {} bytes, but {} follow the header",
         bytes.size() < wanted ? "cut short" : "too long", name_of(header.dtype), to_string(header.shape),
         wanted, bytes.size());
  }

  Array array(header.dtype, header.shape);
  std::byte* data = array.data();
  std::memcpy(data, bytes.data(), wanted);
  for (size_t at = 0; header.big_endian && at < wanted; at += size) std::reverse(data + at, data + at + size);
  for (size_t at = 0; header.dtype == DType::boolean && at < wanted; ++at)
    data[at] = std::min(data[at], std::byte{1});
  if (!header.fortran_order) return array;
  const Strides reversed = dense_strides({header.shape.rbegin(), header.shape.rend()});
  return array.view(header.shape, {reversed.rbegin(), reversed.rend()}).dense();
}

Array read_npy(const std::string& path) {
  const std::string bytes = read_file(path, kLargestFile);
  try {
    return parse_npy(bytes);
  } catch (const Error& error) {
    fail("cannot read {}: {}", path, error.what());
  }
}

void write_npy(const std::string& path, const Array& array) {
  const TypeCode* type = std::find_if(std::begin(kTypeCodes), std::end(kTypeCodes),
                                      [&](const TypeCode& known) { return known.dtype == array.dtype(); });
  std::string header = text("{{'descr': '{}{}', 'fortran_order': False, 'shape': (",
                            size_of(array.dtype()) == 1 ? '|' : '<', type->code);
  for (const int64_t extent : array.shape()) header += text("{}, ", extent);
  header += ")}";

  // Version 1.0, with the header padded so that the elements start on a multiple of 64 bytes.
  const size_t prefix = kMagic.size() + 4;
  header.resize(round_up(prefix + header.size() + 1, 64) - prefix, ' ');
  header.back() = '\n';
  const char version_and_length[] = {1, 0, static_cast<char>(header.size()),
                                     static_cast<char>(header.size() >> 8)};
  const Array dense = array.dense();
  write_file(path, {kMagic,
                    {version_and_length, 4},
                    header,
                    {reinterpret_cast<const char*>(dense.data()), dense.bytes()}});
}

}  // namespace darter
