// Makes the objects of darter/results.py, with the fields that the JSON line has, and takes them back.
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings.h"
#include "darter/image.h"
#include "darter/pipeline.h"
#include "vision/fields.h"

namespace darter::python {
namespace {

const char* class_name(const Result& /*record*/) { return "Result"; }
const char* class_name(const Classification& /*record*/) { return "Classification"; }
const char* class_name(const Detection& /*record*/) { return "Detection"; }
const char* class_name(const Event& /*record*/) { return "Event"; }
const char* class_name(const Segment& /*record*/) { return "Segment"; }

nb::object to_array(const Tensor& tensor) {
  const nb::capsule owner(new Tensor(tensor), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::ndarray<nb::numpy>(tensor.data(), shape.size(), shape.data(), owner, nullptr,
                                tensor.dtype() == DType::f32 ? nb::dtype<float>() : nb::dtype<uint8_t>())
      .cast();
}

class Converter {
 public:
  explicit Converter(const Result& result) : result_(result) {}

  template <class Record>
  nb::object object(const Record& record) const {
    nb::dict fields;
    vision::for_each_field(record, result_,
                           [&](const char* name, const auto& value) { fields[name] = convert(value); });
    if constexpr (std::is_same_v<Record, Result>) {
      if (record.map.size() > 0) fields["map"] = to_array(record.map);
      if (record.image.size() > 0) fields["image"] = to_array(record.image);
    }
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

  static nb::object convert(const vision::Polygon& polygon) {
    return to_list(polygon.corners, [](const auto& corner) { return nb::make_tuple(corner[0], corner[1]); });
  }

  nb::object convert(const vision::Answers& answers) const {
    nb::dict by_name;
    for (const Result& answer : answers.results) by_name[to_str(answer.name)] = object(answer);
    return by_name;
  }

  nb::object convert(const Fit& fit) const {
    const auto pair = [](const auto& values) { return nb::make_tuple(values[0], values[1]); };
    return classes_.attr("Fit")(pair(fit.size), pair(fit.scale), pair(fit.offset));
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

// ---- From Python's objects, as far as tracking and drawing read them.

using Bytes = nb::ndarray<const uint8_t, nb::c_contig, nb::device::cpu>;
using Floats = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;

template <class Elements>
Tensor to_tensor(const Elements& array) {
  return {std::is_same_v<Elements, Floats> ? DType::f32 : DType::u8,
          {array.shape_ptr(), array.shape_ptr() + array.ndim()},
          const_cast<void*>(static_cast<const void*>(array.data())),
          std::make_shared<Elements>(array)};
}

template <class T>
T field(nb::handle record, const char* name) {
  const nb::object value = record.attr(name);
  if (value.is_none()) return {};
  if constexpr (std::is_same_v<T, std::string>) {
    return to_string(nb::cast<nb::bytes>(nb::str(value).attr("encode")("utf-8", "surrogateescape")));
  } else {
    T converted{};
    if (!nb::try_cast(value, converted))
      throw nb::type_error((std::string(name) + " cannot be " + nb::repr(value).c_str()).c_str());
    return converted;
  }
}

Result to_result(nb::handle record);

Detection to_detection(nb::handle record) {
  Detection found{.id = field<int>(record, "id"),
                  .label = field<std::string>(record, "label"),
                  .score = field<float>(record, "score"),
                  .box = field<std::array<float, 4>>(record, "box"),
                  .track = field<int64_t>(record, "track"),
                  .polygon = field<std::vector<std::array<float, 2>>>(record, "polygon")};
  if (!record.attr("mask").is_none()) found.mask = field<Mask>(record.attr("mask"), "counts");
  for (const auto [x, y, score] : field<std::vector<std::array<float, 3>>>(record, "keypoints"))
    found.keypoints.push_back({x, y, score});
  for (const nb::handle answer : record.attr("then").attr("values")())
    found.then.push_back(to_result(answer));
  return found;
}

Result to_result(nb::handle record) {
  Result result{.time = field<double>(record, "time"),
                .width = field<int>(record, "width"),
                .height = field<int>(record, "height"),
                .task = TaskKind::detect,
                .name = field<std::string>(record, "name"),
                .text = field<std::string>(record, "text")};
  for (const nb::handle found : record.attr("detections")) result.detections.push_back(to_detection(found));
  for (const nb::handle found : record.attr("classes"))
    result.classes.push_back(
        {field<int>(found, "id"), field<std::string>(found, "label"), field<float>(found, "score")});
  for (const nb::handle found : record.attr("segments"))
    result.segments.push_back({field<int>(found, "id"), field<std::string>(found, "label"),
                               field<Mask>(found.attr("mask"), "counts")});
  for (const auto count : nb::cast<nb::dict>(record.attr("counts"))) {
    const nb::handle name = count.first, numbers = count.second;
    const auto number = [&](const char* key) { return nb::cast<int64_t>(numbers.attr("get")(key, 0)); };
    result.counts.push_back(
        {nb::cast<std::string>(name), false, number("left"), number("right"), number("inside")});
  }
  if (const auto embedding = field<Floats>(record, "embedding"); embedding.is_valid())
    result.embedding.assign(embedding.data(), embedding.data() + embedding.size());
  if (const nb::object map = record.attr("map"); !map.is_none()) {
    result.task = nb::cast<int>(map.attr("ndim")) == 2 ? TaskKind::depth : TaskKind::image;
    result.map = result.task == TaskKind::depth ? to_tensor(field<Floats>(record, "map"))
                                                : to_tensor(field<Bytes>(record, "map"));
  }
  const auto is_text = [](const Detection& found) { return found.label == "text" && !found.polygon.empty(); };
  if (std::ranges::any_of(result.detections, is_text)) result.task = TaskKind::text;
  return result;
}

// Gives each detection's track, and a Result with only the events and counts.
nb::tuple track(Tracker& tracker, nb::handle record) {
  Result result = to_result(record);
  tracker.update(result);
  const nb::list tracks = to_list(result.detections, [](const Detection& found) { return found.track; });
  result.detections.clear();
  result.task = TaskKind::detect;
  return nb::make_tuple(tracks, Converter(result).object(result));
}

template <class Tool>
nb::class_<Tool> bind_with_outlines(nb::module_& module, const char* name) {
  return nb::class_<Tool>(module, name).def("__init__", [](Tool* tool, const RunOptions& options) {
    new (tool) Tool(options.tracking);
  });
}

}  // namespace

void bind_results(nb::module_& module) {
  nb::class_<Result>(module, "Frame").def("json", &to_json).def("result", [](const Result& result) {
    return Converter(result).object(result);
  });
  module.def("crop", [](const Bytes& image, nb::handle found) {
    return to_array(crop(to_tensor(image), to_detection(found)));
  });
  bind_with_outlines<Tracker>(module, "Tracker").def("update", &track);
  bind_with_outlines<Painter>(module, "Painter")
      .def("draw", [](Painter& painter, nb::handle result, const Bytes& image) {
        return to_array(painter.draw(to_result(result), to_tensor(image)));
      });
}

}  // namespace darter::python
