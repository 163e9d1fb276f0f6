// What NonZero and NonMaxSuppression give when the host runs them, with as many rows as the data decides.
#pragma once

#include "base/array.h"
#include "ir/ops.h"

namespace darter::onnx {

// The i64 coordinates [rank, count].
Array non_zero_coordinates(const Array& x);
// The i64 rows [count, 3] of batch, class and box.
Array suppressed_rows(const ir::Nms& op, const Array& boxes, const Array& scores);

}  // namespace darter::onnx
