#include "vision/postprocess/device_masks.h"

#include "vision/postprocess/masks.h"

namespace darter::vision {

void DeviceMasks::queue(std::span<const ir::Type> types, std::span<void* const> outputs,
                        std::span<const Geometry> geometries, [[maybe_unused]] float min_score) {
  const Shape& prototypes = types[kPrototypes].shape;
  const auto floats = [&](int output) { return static_cast<const float*>(outputs[output]); };
  const MaskInputs inputs{floats(kBoxes),
                          floats(kScores),
                          floats(kExtras),
                          floats(kPrototypes),
                          static_cast<int>(types[kScores].shape[1]),
                          static_cast<int>(prototypes[3]),
                          {static_cast<int>(prototypes[2]), static_cast<int>(prototypes[1])}};
  list_bytes_ = spans_in_list(inputs.places) * sizeof(Span);
  pictures_ = geometries.size();
  if (const size_t bytes = prototypes[0] * list_bytes_; bytes > capacity_) {
    on_device_ = context_.device().allocate(bytes, plan::Residence::device);
    on_host_ = context_.device().allocate(bytes, plan::Residence::pinned);
    capacity_ = bytes;
  }
#ifdef DARTER_VISION_CUDA
  context_.lanes().launch(plan::Lane::compute, [&](void* stream) {
    find_runs_on_gpu(inputs, geometries, min_score, reinterpret_cast<Span*>(on_device_.get()), stream);
  });
#endif
}

void DeviceMasks::download() {
  context_.lanes().copy(on_host_.get(), on_device_.get(), pictures_ * list_bytes_, plan::Lane::download);
}

std::optional<Array> DeviceMasks::runs_of(int picture) const {
  std::byte* list = on_host_.get() + picture * list_bytes_;
  if (reinterpret_cast<const Span*>(list)->begin > kMostRuns) return std::nullopt;
  return Array::borrow(DType::u8, {static_cast<int64_t>(list_bytes_)}, list, nullptr);
}

}  // namespace darter::vision
