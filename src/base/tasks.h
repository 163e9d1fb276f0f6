#pragma once

#include <array>

namespace darter {

// In the order of TaskKind.
inline constexpr std::array kTaskNames{"classify", "detect", "segment", "pose",  "embed", "raw",
                                       "obb",      "text",   "read",    "depth", "image"};

}  // namespace darter
