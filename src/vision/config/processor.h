#pragma once

#include "vision/config/object.h"

namespace darter::vision {

// From the config of an image processor of transformers. `model_type` stands in where that names no class.
Preprocessing transformers_preprocessing(const Object& processor, const std::string& model_type);

}  // namespace darter::vision
