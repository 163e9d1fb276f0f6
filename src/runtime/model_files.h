#pragma once

#include "onnx/model.h"

namespace darter::runtime {

// While it lasts, the sessions and pipelines that this thread makes read each model's file once and share its
// bytes. That saves memory, and all of them get the same model though the file is replaced meanwhile.
class ModelFiles {
 public:
  ModelFiles();
  ModelFiles(const ModelFiles&) = delete;
  ModelFiles& operator=(const ModelFiles&) = delete;
  ~ModelFiles();

  // Where none lasts, it reads the file.
  static onnx::Model open(const std::string& path);

 private:
  ModelFiles* const outer_;
  std::map<std::string, onnx::Model> models_;
};

}  // namespace darter::runtime
