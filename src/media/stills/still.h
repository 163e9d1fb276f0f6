// JPEG, PNG, BMP, TIFF and WebP files, told by their contents. They are decoded straight from their bytes,
// which spares the probing that a video needs.
#pragma once

#include <string>

#include "media/buffer_pool.h"

namespace darter::media {

bool is_still(const std::string& path);

struct Still {
  Frame frame;
  std::string damage;  // Empty if there is none.
};

Still read_still(const std::string& path, const BufferPool& pool);

}  // namespace darter::media
