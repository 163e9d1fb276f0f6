#pragma once

#include <string_view>

#include "media/stills/still.h"

namespace darter::media {

// Decodes to RGB through libjpeg-turbo with its default settings, as Pillow does for the training of models.
Still decode_jpeg(std::string_view bytes, const BufferPool& pool);

}  // namespace darter::media
