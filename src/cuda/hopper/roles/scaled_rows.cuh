#pragma once

#include "cuda/common/prologue.cuh"
#include "cuda/hopper/gemm_parts.cuh"

namespace darter::cuda {

// Applies the prologue in place to the 16 rows of A that a warp multiplies, which lie in two images at most.
// A lane takes one vector of every fourth row. It has no branch, since one between two steps would make the
// compiler wait for each product before it starts the next.
template <DType kType>
class ScaledRows {
 public:
  // `pixel` is that of the first row.
  DARTER_DEVICE void start(const GemmArguments& arguments, int pixel, int step) {
    const Prologue& prologue = arguments.prologue;
    const int image = prologue.image_pixels.divide(min(pixel, arguments.pixels - 1));
    const int next_image = (image + 1) * prologue.image_pixels.value();
    border_ = next_image < arguments.pixels ? next_image - pixel : kPieceRows;
    image_offset_ = image * prologue.factor_pitch;
    fetch(prologue, step);
  }

  // `rows` is their address. It then asks for the next step's factors.
  DARTER_DEVICE void apply(const Prologue& prologue, uint32_t rows, int step) {
    const bool shifts = prologue.shifts != nullptr;
    const auto row = [](int i) { return ptx::lane_index() / 8 + 4 * i; };
    const auto place = [&](int i) -> uint4& {
      return *static_cast<uint4*>(
          __cvta_shared_to_generic(rows + row(i) * kRowBytes + (piece() ^ row(i) % 8) * 16));
    };
    const uint4 vectors[] = {place(0), place(1), place(2), place(3)};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      place(i) = scale_vector<kType>(vectors[i], pick(row(i) < border_, first_, second_),
                                     pick(shifts, second_, {}), prologue);
    }
    fetch(prologue, step + 1);
  }

 private:
  DARTER_DEVICE static int piece() { return ptx::lane_index() % 8; }
  DARTER_DEVICE static uint4 pick(bool first, const uint4& a, const uint4& b) {
    return {first ? a.x : b.x, first ? a.y : b.y, first ? a.z : b.z, first ? a.w : b.w};
  }

  // Past the last channel the weights are zero, so any finite factor serves.
  DARTER_DEVICE void fetch(const Prologue& prologue, int step) {
    const int index =
        image_offset_ + min(step * kStepChannels + piece() * kVector, prologue.channels - kVector);
    first_ = vector_at(prologue.factors, index);
    second_ = vector_at(prologue.shifts != nullptr ? prologue.shifts : prologue.factors,
                        index + (border_ < kPieceRows ? prologue.factor_pitch : 0));
  }

  int border_, image_offset_;  // The first row of the second image, and where the first one's factors start.
  uint4 first_, second_;       // Those factors, and the shifts or the second image's factors.
};

}  // namespace darter::cuda
