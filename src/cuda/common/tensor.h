#pragma once

#include "darter/types.h"

namespace darter::cuda {

// Elements in device memory whose type is known only at run time.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::f32;
};

}  // namespace darter::cuda
