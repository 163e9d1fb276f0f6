// Every option, listed once. The command line makes its flags of these tables, and Python its keywords.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "darter/pipeline.h"

namespace darter::options {

struct Option {
  std::string name;        // As in "max_latency". Its flag has dashes for the underscores.
  std::string value_name;  // As in "FILE". Empty for a switch, whose values are "true" and "false".
  std::string help;
  std::function<void(const std::string& value)> store;
  std::vector<std::string> choices;  // If not empty, the only values allowed.
  bool repeated = false;             // Each value adds to a list.

  // Fails, without naming the option, on a value that it cannot take.
  void set(const std::string& value) const;
};
using Table = std::vector<Option>;

// Each table writes into the object that it is given.
Table table_of(Options& options);
Table table_of(TaskOptions& options);
Table table_of(PipelineOptions& options);  // With those of the two above.
Table table_of(TrackingOptions& options);  // The lines and zones.
Table table_of(RunOptions& options);
Table table_of(SecondModel& model);  // Those that only a second model has.
// Those of the model that one run may have otherwise.
Table overrides_of(RunOptions& options);

}  // namespace darter::options
