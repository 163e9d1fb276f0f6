// What the back end needs to know of the processor.
#pragma once

#include <string>

#include "cpu/kernels/table.h"

namespace darter::cpu {

struct Machine {
  std::string name;
  Kernels kernels;
  int64_t cache_bytes;  // A core's second level, which all blocking is sized for.
};

// With the best instruction set that the processor has and DARTER_CPU_ISA allows.
Machine describe_machine();

}  // namespace darter::cpu
