#pragma once

#include <memory>

#include "plan/device.h"

namespace darter::cpu {

constexpr int kMostThreads = 1024;

struct Options {
  int threads = 0;  // Zero takes every core that the process may use.
  bool pin_threads = false;
};

// Callers with the same options share one.
std::shared_ptr<plan::Device> open_device(const Options& options);

// Whether a device opened now would take Precision::bf16.
bool has_bf16();

}  // namespace darter::cpu
