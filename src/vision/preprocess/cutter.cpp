#include "vision/preprocess/cutter.h"

#include "base/shape.h"
#include "vision/preprocess/tables.h"
#include "vision/preprocess/warp.h"

namespace darter::vision {
namespace {

bool is_window(const Picture& picture, const Region& region) {
  return region.is_window_of({picture.display_width, picture.display_height});
}

Picture window_of(const Picture& picture, const Region& region) {
  const auto left = static_cast<int>(region.origin[0]), top = static_cast<int>(region.origin[1]);
  return region_of(picture, left, top, left + region.size.width, top + region.size.height);
}

size_t patch_bytes(const Region& region) {
  return round_up(size_t{3} * region.size.width * region.size.height, plan::kBufferAlignment);
}

Warp warp_for(const Picture& picture, const Region& region, uint8_t* output) {
  Warp warp{.wide = picture.bits > 8,
            .to_rgb = colour_matrix(picture),
            .stored_width = picture.width,
            .stored_height = picture.height,
            .width = region.size.width,
            .height = region.size.height,
            .output = output};
  for (const int channels : channels_by_plane(picture.format)) {
    const int plane = warp.plane_count++;
    warp.planes[plane] = {picture.planes[plane], picture.pitches[plane], channels,
                          plane > 0 ? picture.chroma_shift_x : 0, plane > 0 ? picture.chroma_shift_y : 0};
  }
  // Each stored axis follows one displayed axis.
  const Picture::Window window = picture.shown();
  const Spot first = region.to_picture({0.5F, 0.5F});
  for (int axis = 0; axis < 2; ++axis) {
    const int shown = picture.transpose ? 1 - axis : axis;
    const bool flip = axis == 0 ? picture.flip_x : picture.flip_y;
    const float scale = float(axis == 0 ? window.width : window.height) /
                        float(shown == 0 ? picture.display_width : picture.display_height);
    const float position = float(axis == 0 ? window.left : window.top) + scale * first[shown];
    warp.first[axis] =
        (flip ? float(axis == 0 ? picture.width : picture.height) - position : position) - 0.5F;
    warp.across[axis] = (flip ? -scale : scale) * region.across[shown];
    warp.down[axis] = (flip ? -scale : scale) * region.down[shown];
  }
  return warp;
}

// Tones are mapped later, when the patch is preprocessed.
Picture patch_of(const Warp& warp, const Picture& source) {
  return {.width = warp.width,
          .height = warp.height,
          .planes = {warp.output},
          .pitches = {3 * warp.width},
          .transfer = source.transfer,
          .display_width = warp.width,
          .display_height = warp.height};
}

void warp_row(const Warp& warp, int row) {
  for (int column = 0; column < warp.width; ++column)
    warp.wide ? warp_pixel<uint16_t>(warp, column, row) : warp_pixel<uint8_t>(warp, column, row);
}

void queue_warp(plan::Context& context, const Warp& warp) {
#ifdef DARTER_VISION_CUDA
  if (context.device().capabilities().cuda_ordinal)
    return context.lanes().launch(plan::Lane::compute, [&](void* stream) { warp_on_gpu(warp, stream); });
#endif
  context.device().parallel_for(warp.height, [&](int row) { warp_row(warp, row); });
}

}  // namespace

void Cutter::cut(std::span<Picture> pictures, std::span<const Region* const> regions) {
  size_t bytes = 0;
  for (size_t i = 0; i < pictures.size(); ++i) {
    if (regions[i] && !is_window(pictures[i], *regions[i])) bytes += patch_bytes(*regions[i]);
  }
  if (bytes > capacity_) {
    patches_ = context_.device().allocate(2 * bytes, plan::Residence::device);
    capacity_ = 2 * bytes;
  }
  auto* next = reinterpret_cast<uint8_t*>(patches_.get());
  for (size_t i = 0; i < pictures.size(); ++i) {
    if (!regions[i]) continue;
    if (is_window(pictures[i], *regions[i])) {
      pictures[i] = window_of(pictures[i], *regions[i]);
      continue;
    }
    const Warp warp = warp_for(pictures[i], *regions[i], next);
    queue_warp(context_, warp);
    pictures[i] = patch_of(warp, pictures[i]);
    next += patch_bytes(*regions[i]);
  }
}

Picture cut_on_host(const Picture& picture, const Region& region, std::vector<uint8_t>& storage) {
  if (is_window(picture, region)) return window_of(picture, region);
  storage.resize(patch_bytes(region));
  const Warp warp = warp_for(picture, region, storage.data());
  for (int row = 0; row < warp.height; ++row) warp_row(warp, row);
  return patch_of(warp, picture);
}

}  // namespace darter::vision
