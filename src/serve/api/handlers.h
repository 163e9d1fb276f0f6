// What each route does. openapi.yaml says where the routes are, and who may call them.
#pragma once

#include "serve/http/server.h"
#include "serve/service.h"

namespace darter::serve {

struct Call {
  const Request& request;
  const std::string& name;  // Of the model or stream in the path.
  Service& service;
};

Response list_models(const Call& call);
Response get_model(const Call& call);
Response predict_picture(const Call& call);
Response infer_tensors(const Call& call);

Response list_streams(const Call& call);
Response get_stream(const Call& call);
Response put_stream(const Call& call);
Response delete_stream(const Call& call);
Response follow_results(const Call& call);
Response get_snapshot(const Call& call);

// Those of the streams, the models and the events.
std::string service_metrics(const Service& service);

}  // namespace darter::serve
