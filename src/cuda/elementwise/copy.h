#pragma once

#include "cuda/elementwise/walk.h"

namespace darter::cuda {

// Between any strides and any types. The walk must not be in tiles.
void launch_copy(Tensor from, Tensor to, const Walk& walk, cudaStream_t stream);

// Copies the rows (the last axis) of a strided tensor to dense [panels, rows, panel], with zeros after each
// row's end. `panel` is a multiple of kVector.
void launch_pad_rows(Tensor from, Shape shape, Strides strides, Tensor to, int panel, cudaStream_t stream);

}  // namespace darter::cuda
