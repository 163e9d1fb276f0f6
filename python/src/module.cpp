#include <nanobind/stl/string.h>

#include "bindings.h"
#include "darter/plugin.h"
#include "darter/session.h"
#include "runtime/device.h"

NB_MODULE(_core, module) {
  using namespace darter::python;

  // Objects that daemon threads hold at exit are no leak worth a warning.
  nb::set_leak_warnings(false);
  module.attr("__version__") = darter::version();
  module.def("gpu_count", &darter::gpu_count, WithoutGil());
  module.def("gpu_problem", &darter::runtime::gpu_problem, WithoutGil());
  module.def("load_plugin", [](const nb::bytes& path) { darter::load_plugin(to_string(path)); });

  PyObject* error_type = PyErr_NewException("darter.Error", PyExc_RuntimeError, nullptr);
  module.attr("Error") = nb::handle(error_type);
  nb::register_exception_translator(
      [](const std::exception_ptr& exception, void* type) {
        try {
          std::rethrow_exception(exception);
        } catch (const darter::Error& error) {
          PyErr_SetObject(static_cast<PyObject*>(type), to_str(error.what()).ptr());
        }
      },
      error_type);

  darter::set_warning_handler([](const std::string& message) {
    const nb::gil_scoped_acquire acquire;
    nb::module_::import_("warnings").attr("warn")(to_str(message), nb::arg("stacklevel") = 2);
  });

  bind_options(module);
  bind_results(module);
  bind_session(module);
  bind_pipeline(module);
}
