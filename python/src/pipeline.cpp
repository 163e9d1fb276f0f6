// Pipeline, its runs and its sources.
#include "darter/pipeline.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "base/tasks.h"
#include "bindings.h"
#include "media/sources/location.h"

namespace darter::python {
namespace {

using Pixels = nb::ndarray<const uint8_t, nb::shape<-1, -1, 3>, nb::c_contig, nb::device::cpu>;

void make_image(Image* image, const Pixels& pixels, const std::string& channels, const nb::bytes& name) {
  new (image) Image{.pixels = pixels.data(),
                    .width = static_cast<int>(pixels.shape(1)),
                    .height = static_cast<int>(pixels.shape(0)),
                    .order = channels == "bgr" ? ChannelOrder::bgr : ChannelOrder::rgb,
                    .name = to_string(name)};
}

void make_encoded_image(Image* image, const nb::bytes& file, const nb::bytes& name) {
  new (image) Image{.pixels = static_cast<const uint8_t*>(file.data()),
                    .name = to_string(name),
                    .encoded_bytes = file.size()};
}

nb::list source_names(const nb::list& addresses) {
  media::NameGiver names;
  return to_list(addresses, [&](nb::handle address) {
    return to_str(names.name_for(media::locate(to_string(nb::cast<nb::bytes>(address)))));
  });
}

void make_pipeline(Pipeline* pipeline, const nb::bytes& path, const PipelineOptions& options) {
  const std::string name = to_string(path);
  const nb::gil_scoped_release release;
  new (pipeline) Pipeline(name, options);
}

Run start(Pipeline& pipeline, const nb::list& items, const RunOptions& options) {
  std::vector<Source> sources;
  for (const nb::handle item : items) {
    if (nb::isinstance<nb::bytes>(item)) {
      sources.emplace_back(to_string(nb::borrow<nb::bytes>(item)));
    } else {
      sources.emplace_back(nb::cast<Image>(item));
    }
  }
  const nb::gil_scoped_release release;
  return pipeline.run(sources, options);
}

nb::list take_notices(Run& run) {
  return to_list(run.take_notices(), [](const Notice& notice) {
    return nb::make_tuple(to_str(notice.source), to_str(notice.message), notice.failed);
  });
}

}  // namespace

void bind_pipeline(nb::module_& module) {
  module.def("source_names", &source_names);

  nb::class_<Image>(module, "Image")
      .def("__init__", &make_image, nb::keep_alive<1, 2>())
      .def("__init__", &make_encoded_image, nb::keep_alive<1, 2>());

  nb::class_<Run>(module, "Run")
      .def(
          "wait", [](Run& run, double seconds) { return run.wait(Seconds(seconds)); }, WithoutGil())
      .def("next", &Run::next, WithoutGil())
      .def("take_notices", &take_notices)
      .def("cancel", &Run::cancel, WithoutGil());

  nb::class_<Pipeline>(module, "Pipeline")
      .def("__init__", &make_pipeline)
      .def("notes", [](const Pipeline& pipeline) { return to_list(pipeline.notes(), to_str); })
      .def("labels", [](const Pipeline& pipeline) { return to_list(pipeline.labels(), to_str); })
      .def("task", [](const Pipeline& pipeline) { return kTaskNames[static_cast<int>(pipeline.task())]; })
      .def("run", &start, nb::keep_alive<0, 2>());
}

}  // namespace darter::python
