#include "vision/preprocess/preprocessor.h"

#include <algorithm>
#include <cstring>

#include "vision/preprocess/kernels.h"

namespace darter::vision {
namespace {

// A wall of cameras of a dozen sizes keeps its tables, and a folder of photos of every size stays bounded.
constexpr size_t kTableBytesKept = 1 << 20;

}  // namespace

Preprocessor::Preprocessor(plan::Context& context, const Recipe& recipe)
    : context_(context), filter_(recipe.filter), normalisation_(normalisation_for(recipe)) {}

void Preprocessor::run(std::span<const Picture> pictures, std::span<const Geometry> geometries, DType dtype,
                       void* output) {
  if (tables_.values().size_bytes() > kTableBytesKept) {
    tables_.clear();
    uploaded_ = 0;
  }
  resamplings_.clear();
  for (size_t i = 0; i < pictures.size(); ++i) {
    resamplings_.push_back(tables_.resampling_for(pictures[i], geometries[i], filter_));
  }

#ifdef DARTER_VISION_CUDA
  if (context_.device().capabilities().cuda_ordinal) {
    const float* tables = upload_tables();
    context_.lanes().launch(plan::Lane::compute, [&](void* stream) {
      resample_on_gpu(resamplings_, normalisation_, tables, dtype, output, stream);
    });
    return;
  }
#endif
  const Size input = geometries[0].input;
  const size_t picture_bytes =
      size_t{1} * input.width * input.height * normalisation_.channels * size_of(dtype);
  int bands = 0;
  for (const Resampling& resampling : resamplings_)
    bands = std::max(bands, ceil_div(resampling.rows, kBandRows));
  context_.device().parallel_for(static_cast<int>(resamplings_.size()) * bands, [&](int task) {
    const int index = task / bands;
    resample_band(resamplings_[index], normalisation_, tables_.values().data(), task % bands, dtype,
                  static_cast<std::byte*>(output) + index * picture_bytes);
  });
}

// Copies only what is new, which is nothing while the pictures keep their sizes.
const float* Preprocessor::upload_tables() {
  const std::span<const std::byte> tables = std::as_bytes(tables_.values());
  if (tables.size() > capacity_) {
    capacity_ = tables.size() + 2 * kTableBytesKept;
    staged_tables_ = context_.device().allocate(capacity_, plan::Residence::pinned);
    device_tables_ = context_.device().allocate(capacity_, plan::Residence::device);
    uploaded_ = 0;
  }
  if (const std::span<const std::byte> fresh = tables.subspan(uploaded_); !fresh.empty()) {
    std::memcpy(staged_tables_.get() + uploaded_, fresh.data(), fresh.size());
    context_.lanes().copy(device_tables_.get() + uploaded_, staged_tables_.get() + uploaded_, fresh.size(),
                          plan::Lane::compute);
    uploaded_ = tables.size();
  }
  return reinterpret_cast<const float*>(device_tables_.get());
}

void preprocess_on_host(const Picture& picture, const Recipe& recipe, DType dtype, void* output) {
  Tables tables;
  const Resampling resampling = tables.resampling_for(
      picture, place(recipe, {picture.display_width, picture.display_height}), recipe.filter);
  const Normalisation normalisation = normalisation_for(recipe);
  for (int band = 0; band * kBandRows < resampling.rows; ++band) {
    resample_band(resampling, normalisation, tables.values().data(), band, dtype, output);
  }
}

}  // namespace darter::vision
