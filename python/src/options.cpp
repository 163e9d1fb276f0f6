// Makes options of Python's keywords, through the tables that the command line uses.
#include "options/options.h"

#include <algorithm>

#include "base/format.h"
#include "bindings.h"

namespace darter::python {
namespace {

void set(const options::Option& option, const std::string& value) {
  if (!option.choices.empty() && std::count(option.choices.begin(), option.choices.end(), value) == 0) {
    std::string names;
    for (const std::string& choice : option.choices) names += (names.empty() ? "" : ", ") + choice;
    throw nb::value_error(text("{} is '{}', but must be one of {}", option.name, value, names).c_str());
  }
  try {
    option.set(value);
  } catch (const Error& error) {
    fail("{}: {}", option.name, error.what());
  }
}

template <class Settings>
options::Table table_for(Settings& settings) {
  options::Table table = options::table_of(settings);
  if constexpr (std::is_same_v<Settings, RunOptions>) {
    for (options::Option& option : options::overrides_of(settings)) table.push_back(std::move(option));
    table.push_back({"keep_images",
                     "",
                     "",
                     [&](const std::string& value) { settings.keep_images = value == "true"; },
                     {"true", "false"}});
  }
  return table;
}

// `settings` holds pairs of a name and a value, both as bytes.
template <class Settings>
nb::class_<Settings> bind(nb::module_& module, const char* name) {
  const auto make = [](Settings* place, const nb::list& settings) {
    Settings made;
    const options::Table table = table_for(made);
    for (const nb::handle setting : settings) {
      const std::string key = to_string(nb::cast<nb::bytes>(setting[0]));
      const auto option = std::find_if(table.begin(), table.end(),
                                       [&](const options::Option& each) { return each.name == key; });
      if (option == table.end()) throw nb::type_error(text("unexpected keyword argument '{}'", key).c_str());
      set(*option, to_string(nb::cast<nb::bytes>(setting[1])));
    }
    new (place) Settings(std::move(made));
  };
  const auto names = [] {
    Settings unused;
    return to_list(options::table_of(unused),
                   [](const options::Option& option) { return to_str(option.name); });
  };
  return nb::class_<Settings>(module, name).def("__init__", make).def_static("names", names);
}

}  // namespace

void bind_options(nb::module_& module) {
  bind<Options>(module, "Options");
  bind<SecondModel>(module, "SecondModel");
  bind<PipelineOptions>(module, "PipelineOptions")
      .def("add", [](PipelineOptions& first, const SecondModel& second, const nb::bytes& path,
                     const nb::bytes& name, const PipelineOptions& own) {
        first.then.push_back({to_string(path), own, to_string(name), second.only, second.every});
      });
  bind<RunOptions>(module, "RunOptions");
}

}  // namespace darter::python
