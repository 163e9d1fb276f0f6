#pragma once

#include <nanobind/nanobind.h>

#include <string>

namespace darter::python {

namespace nb = nanobind;

void bind_options(nb::module_& module);
void bind_results(nb::module_& module);
void bind_session(nb::module_& module);
void bind_pipeline(nb::module_& module);

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

// File names, labels and messages need not be UTF-8. os.fsencode gives the same bytes back.
inline nb::object to_str(const std::string& bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "surrogateescape"));
}

inline std::string to_string(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

template <class Items, class Convert>
nb::list to_list(const Items& items, Convert convert) {
  nb::list list;
  for (const auto& item : items) list.append(convert(item));
  return list;
}

}  // namespace darter::python
