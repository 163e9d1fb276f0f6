// The task of a model that the runtime drives part by part, one picture at a time.
#pragma once

#include "vision/task.h"

namespace darter::vision {

// Whether the model is a detector of vision/driven/readers.h, and the options let it be read as one.
bool is_whole_detector(const onnx::Header& header, const TaskOptions& options);

// The outputs of any other model are given raw.
std::unique_ptr<Task> make_driven_task(runtime::Engine& engine, const std::string& model_path,
                                       const TaskOptions& options);

}  // namespace darter::vision
