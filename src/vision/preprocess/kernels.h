#pragma once

#include <span>

#include "darter/types.h"
#include "vision/preprocess/resampling.h"

namespace darter::vision {

// The CPU's kernel takes this many of a resampling's rows at a time.
constexpr int kBandRows = 16;

// The floats in the widest vector that this processor has: 16, 8 or 4.
int widest_lanes();

// Writes one band of one picture's output as f32 or u8.
void resample_band(const Resampling& resampling, const Normalisation& normalisation, const float* tables,
                   int band, DType dtype, void* output, int lanes = widest_lanes());

// Queues a batch on a CUDA stream, and writes f32, f16 or bf16. It exists only in builds with CUDA.
void resample_on_gpu(std::span<const Resampling> resamplings, const Normalisation& normalisation,
                     const float* tables, DType dtype, void* output, void* stream);

}  // namespace darter::vision
