// How the patch kernel would run a convolution.
#pragma once

#include <optional>
#include <vector>

#include "cuda/hopper/patch/kernel.h"
#include "cuda/hopper/tensor_map.h"

namespace darter::cuda {

struct PatchFit {
  int columns = 0, products = 0;
  int blocks = 0, blocks_each = 0;  // For each tile of filters, and on each multiprocessor.
  int channels = 0;       // Of each tap, that a tile of filters reads. They fill whole steps, or half of one.
  std::vector<int> taps;  // In the order of the steps.
  ImageView image{};
  Box box{};
  PatchArguments arguments{};
  double microseconds = 0;
};

// Empty if the window or the weights are too large.
std::optional<PatchFit> fit_patch(const Card& card, const ConvSite& conv, const PatchVariant& variant);

}  // namespace darter::cuda
