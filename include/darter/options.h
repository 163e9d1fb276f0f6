#pragma once

#include <optional>
#include <string>
#include <vector>

#include "darter/types.h"

namespace darter {

/// Where and how a model runs.
struct Options {
  /// "auto", "cpu", "cuda" or "cuda:N". "auto" takes the first GPU if there is one.
  std::string device = "auto";
  /// By default f16 on a GPU and f32 on a CPU.
  std::optional<Precision> precision;
  /// CPU threads. Zero takes every core that the process may use.
  int threads = 0;
  /// Keeps each CPU thread on one core.
  bool pin_threads = false;
  /// The model's nodes that compute and store in f32 whatever the precision.
  std::vector<std::string> keep_f32;
  /// Tensors of the model to give in place of its own outputs. What they do not need is left out.
  std::vector<std::string> outputs;
};

}  // namespace darter
