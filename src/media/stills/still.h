// Decodes picture files from their bytes, wherever those came from.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "media/rendering.h"

namespace darter::media {

// One picture, page or frame of an animation.
struct Still {
  Frame frame;
  std::string warning;    // Empty if there is none.
  bool animated = false;  // Only then does the frame have a time.
};

// Calls `take` with each of the file's pictures in order. Fails, with the format's name and the cause, where
// one cannot be decoded.
void decode_stills(std::string_view bytes, const Rendering& rendering, const BufferPool& pool,
                   const std::function<void(Still)>& take);

}  // namespace darter::media
