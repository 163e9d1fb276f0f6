// The messages of the Open Inference Protocol (KServe v2), with Triton's binary tensors and model
// configuration.
#pragma once

#include "darter/session.h"
#include "serve/http/message.h"

namespace darter::serve {

// A model has only this one.
constexpr const char* kModelVersion = "1";

config::Node server_metadata();
config::Node model_metadata(const std::string& name, const ModelInfo& model);
config::Node model_configuration(const std::string& name, const ModelInfo& model);

struct TensorRequest {
  struct Output {
    size_t index;  // Among the model's.
    bool binary;
  };
  std::optional<std::string> id;
  std::vector<Tensor> inputs;  // In the model's order. They may point into the request's body.
  std::vector<Output> outputs;
};

// Fails on a request that does not fit the model. No tensor is allocated before its data has been counted.
TensorRequest read_tensor_request(const Request& request, const ModelInfo& model);
Response tensor_response(const TensorRequest& request, const std::string& name, const ModelInfo& model,
                         std::vector<Tensor> outputs);

}  // namespace darter::serve
