// A convolution in 8 bits, as Hopper's kernels see it.
#pragma once

#include "cuda/common/conv.h"
#include "cuda/hopper/integer/gemm.h"

namespace darter::cuda {

bool suits_hopper_integers(const Site& site);

IntegerForm form_of(const Epilogue& epilogue);

// With its constants on the device.
struct BoundTerm {
  IntegerTerm term{};
  plan::Buffer factors, starts;

  BoundTerm(Binder& binder, const ConvSite& conv);
};

}  // namespace darter::cuda
