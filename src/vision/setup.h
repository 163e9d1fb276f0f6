// Works out how to use a model: from the flags, else from its configs, else from the form of its outputs.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "vision/inputs.h"
#include "vision/postprocess/postprocessor.h"

namespace darter::vision {

// How a picture is cut up for a model that takes it piece by piece.
struct Tiling {
  Size tile;         // Zero if the pieces may have any size, or the picture is resized whole.
  int multiple = 1;  // Of the sides of a piece of any size.
};

struct Setup {
  Inputs inputs;
  Recipe recipe;
  Size first_size;  // The recipe's, or a likely one where the input follows each picture.
  std::unique_ptr<Postprocessor> postprocessor;
  std::vector<std::string> notes;
  int batch_limit = 1;  // Above it, the tensors grow unreasonably large.
  Labels labels;
  std::optional<Tiling> tiling;
};

// Fails on a value outside its range.
void validate(const TaskOptions& options);

Setup set_up(const onnx::Model& model, const std::string& model_path, const TaskOptions& options,
             bool wants_boxes = false);

}  // namespace darter::vision
