// A result as one line of JSON.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <utility>

#include "vision/fields.h"

namespace darter {
namespace {

// Written straight into one string: a tree of values would cost more than the model does on a GPU.
class Line {
 public:
  std::string take() { return std::move(line_); }

  Line& raw(std::string_view syntax) {
    line_ += syntax;
    return *this;
  }

  // Bytes that are not UTF-8 become U+FFFD. A crowd repeats a few labels, so each is escaped once.
  Line& string(const std::string& value) {
    const auto is_plain = [](char letter) {
      return letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
    };
    if (std::all_of(value.begin(), value.end(), is_plain)) return raw("\"").raw(value).raw("\"");
    std::string& escaped = escaped_[value];
    if (escaped.empty())
      escaped = nlohmann::json(value).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    return raw(escaped);
  }

  // The shortest digits that read back as the same value. JSON has no infinity and no NaN.
  template <class T, class... Format>
  Line& number(T value, Format... format) {
    if (!std::isfinite(value)) return raw("null");
    char digits[32];
    return raw({digits, std::to_chars(digits, digits + sizeof digits, value, format...).ptr});
  }

  // To the nearest 1 / kSteps, a power of ten. Integers print several times as fast as floats.
  template <int64_t kSteps>
  Line& rounded(double value) {
    if (!(std::abs(value) < 1e12)) return number(value);
    const int64_t steps = std::llrint(value * kSteps);
    if (steps < 0) line_ += '-';
    number(std::abs(steps) / kSteps);
    int64_t fraction = std::abs(steps) % kSteps;
    if (fraction != 0) line_ += '.';
    for (; fraction != 0; fraction = fraction * 10 % kSteps)
      line_ += static_cast<char>('0' + fraction * 10 / kSteps);
    return *this;
  }
  Line& pixels(float value) { return rounded<100>(value); }
  // Five significant digits.
  Line& score(float value) {
    return value >= 0.1F ? rounded<100000>(value) : number(value, std::chars_format::general, 5);
  }

  template <class Items, class Write>
  Line& list(const Items& items, Write write) {
    raw("[");
    for (const auto& item : items) {
      if (&item != items.data()) raw(",");
      write(item);
    }
    return raw("]");
  }

  template <class Items>
  Line& numbers(const Items& items) {
    return list(items, [&](auto value) { number(value); });
  }

 private:
  std::string line_;
  std::unordered_map<std::string_view, std::string> escaped_;
};

class Writer : public Line {
 public:
  explicit Writer(const Result& result) : result_(result) {}

  template <class Record>
  void object(const Record& record) {
    const char* separator = "{\"";
    vision::for_each_field(record, result_, [&](const char* name, const auto& value) {
      raw(std::exchange(separator, ",\"")).raw(name).raw("\":");
      write(value);
    });
    raw(*separator == '{' ? "{}" : "}");
  }

 private:
  void write(int64_t value) { number(value); }
  void write(const std::string& value) { string(value); }
  void write(vision::Score value) { score(value.value); }
  void write(vision::Time time) { rounded<1000000>(time.seconds); }
  void write(const std::vector<float>& values) { numbers(values); }

  void write(const vision::Box& box) {
    list(box.corners, [&](float value) { pixels(value); });
  }

  void write(const vision::Polygon& polygon) {
    list(polygon.corners, [&](const auto& corner) { list(corner, [&](float value) { pixels(value); }); });
  }

  void write(const vision::Answers& answers) {
    for (const Result& answer : answers.results) {
      raw(&answer == answers.results.data() ? "{" : ",").string(answer.name).raw(":");
      object(vision::Findings{answer});
    }
    raw("}");
  }

  void write(const Fit& fit) {
    raw(R"({"size":)").numbers(fit.size).raw(R"(,"scale":)").numbers(fit.scale);
    raw(R"(,"offset":)").numbers(fit.offset).raw("}");
  }

  void write(const vision::SizedMask& mask) {
    raw(R"({"size":)").numbers(mask.size).raw(R"(,"counts":)").numbers(mask.counts).raw("}");
  }

  void write(const std::vector<Keypoint>& points) {
    list(points, [&](const Keypoint& point) {
      raw("[").pixels(point.x).raw(",").pixels(point.y).raw(",").score(point.score).raw("]");
    });
  }

  template <class Record>
  void write(const std::vector<Record>& records) {
    list(records, [&](const Record& record) { object(record); });
  }

  void write(const std::vector<Count>& counts) {
    for (const Count& count : counts) {
      raw(&count == counts.data() ? "{" : ",").string(count.name).raw(":");
      object(count);
    }
    raw("}");
  }
  void write(const std::vector<RawOutput>& outputs) {
    raw("{");
    for (const RawOutput& output : outputs) {
      if (&output != outputs.data()) raw(",");
      string(output.name).raw(R"(:{"shape":)").numbers(output.shape).raw(R"(,"data":)");
      output.integers.empty() ? list(output.data, [&](double value) { write_element(value); })
                              : numbers(output.integers);
      raw("}");
    }
    raw("}");
  }

  // Whole numbers may be indices, which must keep every digit. The rest were floats.
  void write_element(double value) {
    value == std::trunc(value) && std::abs(value) < 0x1p63 ? number(static_cast<int64_t>(value))
                                                           : number(static_cast<float>(value));
  }

  const Result& result_;
};

}  // namespace

std::string to_json(const Result& result) {
  Writer writer(result);
  writer.object(result);
  return writer.take();
}

}  // namespace darter
