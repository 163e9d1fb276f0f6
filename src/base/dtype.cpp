#include "base/dtype.h"

namespace darter {

std::string_view name_of(DType type) {
  constexpr std::string_view kNames[] = {"f32", "f16", "bf16", "f64", "i8", "u8", "i32", "i64", "bool"};
  return kNames[static_cast<int>(type)];
}

std::string_view name_of(Precision precision) { return kPrecisionNames[static_cast<int>(precision)]; }

}  // namespace darter
