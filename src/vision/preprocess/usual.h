// The preprocessing that a kind of model usually has, and what the user's flags make of it.
#pragma once

#include "vision/inputs.h"
#include "vision/postprocess/head.h"

namespace darter::vision {

constexpr int kUsualLineHeight = 48;  // Of the input of a model that reads text.

// With a `size` of zero, the input follows each picture.
Preprocessing usual_preprocessing(const Config& config, const std::optional<Head>& head, TaskKind task,
                                  Size size);

Recipe final_recipe(Preprocessing preprocessing, Size size, const Inputs& inputs, const TaskOptions& options);

}  // namespace darter::vision
