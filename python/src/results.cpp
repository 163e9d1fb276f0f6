// Makes the objects of darter/results.py, with the fields that the JSON line has.
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "vision/fields.h"

namespace darter::python {
namespace {

const char* class_name(const Result& /*record*/) { return "Result"; }
const char* class_name(const Classification& /*record*/) { return "Classification"; }
const char* class_name(const Detection& /*record*/) { return "Detection"; }
const char* class_name(const Event& /*record*/) { return "Event"; }
const char* class_name(const Segment& /*record*/) { return "Segment"; }

class Converter {
 public:
  explicit Converter(const Result& result) : result_(result) {}

  template <class Record>
  nb::object object(const Record& record) const {
    nb::dict fields;
    vision::for_each_field(record, result_,
                           [&](const char* name, const auto& value) { fields[name] = convert(value); });
    return classes_.attr(class_name(record))(**fields);
  }

 private:
  static nb::object convert(int64_t value) { return nb::int_(value); }
  static nb::object convert(const std::string& value) { return to_str(value); }
  static nb::object convert(vision::Score score) { return nb::float_(static_cast<double>(score.value)); }
  static nb::object convert(vision::Time time) { return nb::float_(time.seconds); }

  static nb::object convert(const vision::Box& box) {
    const auto [x1, y1, x2, y2] = box.corners;
    return nb::make_tuple(x1, y1, x2, y2);
  }

  nb::object convert(const vision::SizedMask& mask) const {
    return classes_.attr("Mask")(nb::make_tuple(mask.size[0], mask.size[1]), mask.counts);
  }

  nb::object convert(const std::vector<Keypoint>& points) const {
    return to_list(points, [&](const Keypoint& point) {
      return classes_.attr("Keypoint")(point.x, point.y, point.score);
    });
  }

  nb::object convert(const std::vector<float>& values) const { return view(values, {values.size()}); }

  nb::object convert(const std::vector<Count>& counts) const {
    nb::dict by_name;
    for (const Count& count : counts) {
      nb::dict fields;
      vision::for_each_field(count, result_, [&](const char* name, int64_t value) { fields[name] = value; });
      by_name[to_str(count.name)] = fields;
    }
    return by_name;
  }
  nb::object convert(const std::vector<RawOutput>& outputs) const {
    nb::dict arrays;
    for (const RawOutput& output : outputs) {
      const std::vector<size_t> shape(output.shape.begin(), output.shape.end());
      arrays[to_str(output.name)] =
          output.integers.empty() ? view(output.data, shape) : view(output.integers, shape);
    }
    return arrays;
  }

  template <class Record>
  nb::object convert(const std::vector<Record>& records) const {
    return to_list(records, [&](const Record& record) { return object(record); });
  }

  // It keeps the result alive.
  template <class T>
  nb::object view(const std::vector<T>& values, const std::vector<size_t>& shape) const {
    return nb::ndarray<nb::numpy, T>(const_cast<T*>(values.data()), shape.size(), shape.data(),
                                     nb::find(result_))
        .cast();
  }

  const Result& result_;
  const nb::module_ classes_ = nb::module_::import_("darter.results");
};

}  // namespace

void bind_results(nb::module_& module) {
  nb::class_<Result>(module, "Frame").def("json", &to_json).def("result", [](const Result& result) {
    return Converter(result).object(result);
  });
}

}  // namespace darter::python
