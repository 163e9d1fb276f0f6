// Descriptors for Hopper's copy engine, of 16-bit tensors. A pixel's channels (64, unless a box says
// otherwise) make one swizzled row in shared memory. What lies outside a tensor reads as zero and is never
// written.
#pragma once

#include <cuda.h>

#include "cuda/choice/card.h"
#include "cuda/common/conv.h"

namespace darter::cuda {

// Whether an im2col map can express the window.
bool fits_im2col(const ir::Window& window, const Clips& clips = {});

// To the copy engine, a u8 image has 16-bit pairs of channels.
inline ImageView in_pairs(const ImageView& image) {
  return {image.n, image.h, image.w, image.c / 2, image.pitch / 2};
}

// Of 16, 32 or 64 channels, or of 8, which are not swizzled. Its columns lie `step` pixels apart in the
// image.
struct Box {
  int channels, width, height, step;
};

CUtensorMap box_map(const Card& card, void* data, const ImageView& image, const Box& box);
// The image as a matrix of pixels, copied `rows` at a time.
CUtensorMap matrix_map(const Card& card, void* data, const ImageView& image, int rows, int channels = 64);
// A tensor [batch, token, head, channel] with positive strides, copied `tokens` of one head at a time. The
// coordinates are channel, token, head and batch.
CUtensorMap heads_map(const Card& card, void* data, const Shape& shape, const Strides& strides, int tokens);
// One tap of `rows` successive windows at a time.
CUtensorMap im2col_map(const Card& card, void* data, const ImageView& image, const ir::Window& window,
                       int rows, const Clips& clips);

}  // namespace darter::cuda
