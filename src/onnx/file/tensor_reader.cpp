#include "onnx/file/tensor_reader.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <utility>

#include "base/f8.h"
#include "base/format.h"

namespace darter::onnx {

struct TensorReader::Fields {
  Name name;
  Element element = Element::undefined;
  Shape shape;
  // The elements come in one of four ways. Packed floats have the layout of raw data.
  std::string_view raw;
  std::string scattered;          // Floats that are spread over several fields.
  std::vector<int64_t> integers;  // Also the bits of 16-bit floats, and pairs of 4-bit integers.
  bool external = false;
  Name location, offset, length;

  void append_raw(std::string_view bytes) {
    if (raw.empty() && scattered.empty()) {
      raw = bytes;
    } else {
      scattered.append(std::exchange(raw, {})).append(bytes);
    }
  }
};

namespace {

namespace fs = std::filesystem;

// Zero for the types that Darter lacks.
int bits_of(Element element) {
  if (const std::optional<DType> dtype = dtype_for(element)) return 8 * size_of(*dtype);
  if (element == Element::u16 || element == Element::i16) return 16;
  if (element == Element::f8) return 8;
  return element == Element::u4 || element == Element::i4 ? 4 : 0;
}

Array widen(Element element, const Shape& shape, std::string_view bytes) {
  Array result(DType::i32, shape);
  const std::span<int32_t> values = result.values<int32_t>();
  const int bits = bits_of(element);
  const int sign = element == Element::i16 || element == Element::i4 ? 1 << (bits - 1) : 0;
  const auto byte = [&](size_t i) { return static_cast<uint8_t>(bytes[i]); };
  for (size_t i = 0; i < values.size(); ++i) {
    const int stored = bits == 16 ? byte(2 * i) | byte(2 * i + 1) << 8 : byte(i / 2) >> (i % 2 * 4) & 15;
    values[i] = (stored ^ sign) - sign;
  }
  return result;
}

Array widen_f8(const Shape& shape, std::string_view bytes) {
  Array result(DType::f32, shape);
  std::ranges::transform(bytes, result.values<float>().begin(), from_f8);
  return result;
}

Array normalised_booleans(const Shape& shape, std::string_view bytes) {
  return Array::borrow(DType::u8, shape, bytes.data(), nullptr).to(DType::boolean);
}

uint64_t parse_size(Name digits, const char* what) {
  uint64_t value = 0;
  const char* end = digits.data() + digits.size();
  const std::from_chars_result parsed = std::from_chars(digits.data(), end, value);
  if (parsed.ec != std::errc() || parsed.ptr != end) fail("its external data has the {} '{}'", what, digits);
  return value;
}

bool lies_in(const fs::path& file, const fs::path& folder) {
  const fs::path relative = file.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

// Links are followed, but must end beside the model. Where the model is itself a link, as in Hugging Face's
// cache, they may also end beside its target.
std::string external_path(const std::string& model_path, Name location) {
  if (model_path.empty()) fail("it has external data, so the model must be opened from a file");
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model_path, error).parent_path(), error);
  const fs::path named = (folder / location).lexically_normal();
  const fs::path target = fs::weakly_canonical(named, error);
  if (error) fail("cannot open its external data '{}': {}", location, error.message());
  if (fs::path(location).is_absolute() || !lies_in(named, folder) ||
      !(lies_in(target, folder) || lies_in(target, fs::canonical(model_path, error).parent_path()))) {
    fail("its external data '{}' lies outside the model's folder; keep the two together", location);
  }
  return target;
}

}  // namespace

Constant TensorReader::read(Message message) {
  Fields fields;
  const auto append_number = [&](auto value) {
    fields.scattered.append(std::exchange(fields.raw, {}));
    fields.scattered.append(reinterpret_cast<const char*>(&value), sizeof value);
  };
  while (message.next()) {
    switch (message.tag_and_type()) {
      case varint_field(1):
      case bytes_field(1): append_ints(message, fields.shape); break;
      case varint_field(2): fields.element = Element{message.get_int32()}; break;
      case float_field(4): append_number(message.get_float()); break;
      case double_field(10): append_number(message.get_double()); break;
      case bytes_field(4):
      case bytes_field(9):
      case bytes_field(10): fields.append_raw(get_text(message)); break;
      case varint_field(5):
      case bytes_field(5):
      case varint_field(7):
      case bytes_field(7): append_ints(message, fields.integers); break;
      case bytes_field(8): fields.name = get_text(message); break;
      case bytes_field(13): {
        const auto [key, value] = read_entry(message.get_message());
        if (key == "location") fields.location = value;
        if (key == "offset") fields.offset = value;
        if (key == "length") fields.length = value;
        break;
      }
      case varint_field(14): fields.external = message.get_int32() == 1; break;
      default: message.skip();
    }
  }
  try {
    return {fields.name, fields.element, elements(fields)};
  } catch (const Error& error) {
    fail("tensor '{}': {}", fields.name, error.what());
  }
}

Array TensorReader::elements(const Fields& fields) {
  if (fields.shape.size() > kMaxRank) fail("its rank is {}; the limit is {}", fields.shape.size(), kMaxRank);
  const int bits = bits_of(fields.element);
  if (bits == 0) return {};
  const size_t expected = ceil_div(element_count(fields.shape) * bits, 8);

  Bytes bytes{fields.raw, owner_};
  if (fields.external) {
    bytes = external_bytes(fields, expected);
  } else if (fields.raw.empty()) {
    auto gathered = std::make_shared<std::string>(fields.scattered);
    for (const int64_t& value : fields.integers) {
      gathered->append(reinterpret_cast<const char*>(&value), ceil_div(bits, 8));
    }
    bytes = {*gathered, gathered};
  }
  if (bytes.view.size() != expected) {
    fail("{} {} takes {} bytes, but the file holds {}", name_of(fields.element), to_string(fields.shape),
         expected, bytes.view.size());
  }

  const std::optional<DType> dtype = dtype_for(fields.element);
  if (fields.element == Element::f8) return widen_f8(fields.shape, bytes.view);
  if (!dtype) return widen(fields.element, fields.shape, bytes.view);
  if (dtype == DType::boolean) return normalised_booleans(fields.shape, bytes.view);
  return Array::borrow(*dtype, fields.shape, bytes.view.data(), bytes.owner);
}

Bytes TensorReader::external_bytes(const Fields& fields, size_t expected) {
  auto file = external_files_.find(fields.location);
  if (file == external_files_.end()) {
    file = external_files_.emplace(fields.location, copy_of_file(external_path(model_path_, fields.location)))
               .first;
  }
  const std::string_view all = file->second.view;
  const uint64_t offset = fields.offset.empty() ? 0 : parse_size(fields.offset, "offset");
  const uint64_t length = fields.length.empty() ? expected : parse_size(fields.length, "length");
  if (offset > all.size() || length > all.size() - offset) {
    fail("it needs {} bytes from offset {} of '{}', which has only {}; that file is cut short", length,
         offset, fields.location, all.size());
  }
  return {all.substr(offset, length), file->second.owner};
}

}  // namespace darter::onnx
