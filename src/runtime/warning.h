#pragma once

#include <string>

namespace darter::runtime {

// Tells the user, through the handler of darter/warning.h. Hold no lock meanwhile.
void warn(const std::string& message);

// What to say once a model has been moved from f16 to tf32.
constexpr const char* kWidened =
    "the model overflows f16, so it now runs in tf32, which is slower; --precision bf16 is as fast as f16 "
    "but less exact, and `darter check` finds the layers to keep in f32";

}  // namespace darter::runtime
