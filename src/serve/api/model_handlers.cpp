#include "base/format.h"
#include "base/tasks.h"
#include "darter/image.h"
#include "serve/api/handlers.h"
#include "serve/api/inference_protocol.h"
#include "serve/metrics.h"

namespace darter::serve {
namespace {

using config::Node;

Node describe(ServedModel& model) {
  const Gate::Tally tally = model.gate().tally();
  Node devices = Node::list();
  for (size_t replica = 0; replica < model.replicas(); ++replica)
    devices.items.emplace_back(model.device(replica));
  return Node::map(
      {{"name", model.entry.name},
       {"task",
        model.takes_pictures() ? Node(kTaskNames[static_cast<size_t>(model.pipeline(0).task())]) : Node()},
       {"devices", devices},
       {"status", Node::map({{"state", "ready"},
                             {"rate", model.gate().per_second()},
                             {"requests", tally.answered},
                             {"refused", tally.refused},
                             {"queued", tally.queued}})}});
}

RunOptions options_in(const Fields& query) {
  RunOptions chosen;
  if (query.empty()) return chosen;
  options::Table table = options::overrides_of(chosen);
  for (options::Option& option : options::table_of(chosen)) {
    if (option.name == "range" || option.name == "background") table.push_back(std::move(option));
  }
  Node keys = Node::map();
  for (const auto& [key, value] : query) {
    const Node* before = key == "classes" ? keys.find(key) : nullptr;
    keys.set(key, before ? before->scalar + "," + value : value);
  }
  for (const Node& key : keys.items) {
    const options::Option* option = config::find_option(table, key.key);
    if (!option) config::fail_unknown(key, "the query", config::names_in(table));
    config::apply(key, *option, "");
  }
  return chosen;
}

// Version 1.0 of the format, whose header ends on a multiple of 64 bytes.
Response npy_response(const Tensor& depth) {
  constexpr size_t kPreamble = 10, kHeader = 118;
  std::string head =
      text("\x93NUMPY\x01{0}{1}{0}{{'descr': '<f4', 'fortran_order': False, 'shape': ({2}, {3})}}", '\0',
           static_cast<char>(kHeader), depth.shape()[0], depth.shape()[1]);
  head.resize(kPreamble + kHeader - 1, ' ');
  return {.type = "application/x-npy",
          .body = head + '\n',
          .attachments = {{static_cast<const char*>(depth.data()), depth.bytes()}},
          .owner = std::make_shared<Tensor>(depth)};
}

}  // namespace

Response list_models(const Call& call) {
  Node models = Node::list();
  for (const auto& model : call.service.models()) models.items.push_back(describe(*model));
  return json_response(Node::map({{"models", models}}));
}

Response get_model(const Call& call) {
  const std::shared_ptr<ServedModel> model = call.service.model(call.name);
  Node description = describe(*model);
  description.set("labels",
                  model->takes_pictures() ? Node::list_of(model->pipeline(0).labels()) : Node::list());
  return json_response(description);
}

Response predict_picture(const Call& call) {
  const Upload upload = upload_of(call.request);
  if (upload.bytes.empty()) fail("there is no picture; send its file as the body, or as a form upload");
  RunOptions options = options_in(call.request.query);
  options.max_pixels = call.service.options.max_pixels;
  const Image image{.pixels = reinterpret_cast<const uint8_t*>(upload.bytes.data()),
                    .name = upload.name.empty() ? "upload" : upload.name,
                    .encoded_bytes = upload.bytes.size()};
  const std::vector<Result> results =
      call.service.model(call.name)->predict(image, options, call.service.runs_streams());

  // `darter run` would write these to files.
  if (const TaskKind task = results.at(0).task; task == TaskKind::depth || task == TaskKind::image) {
    if (results.size() > 1)
      fail("the file has {} pictures, but this model's answer can hold one", results.size());
    return task == TaskKind::depth ? npy_response(results[0].map)
                                   : Response{200, "image/png", to_png(results[0].map)};
  }
  Response response{200, results.size() == 1 ? "application/json" : "application/x-ndjson"};
  for (const Result& result : results) response.body += to_json(result) + '\n';
  return response;
}

Response infer_tensors(const Call& call) {
  const std::shared_ptr<ServedModel> model = call.service.model(call.name);
  // Parsing JSON takes many times its size in memory, so it too waits for the gate.
  const Gate::Pass pass(model->gate());
  const TensorRequest request = read_tensor_request(call.request, model->info());
  return tensor_response(request, call.name, model->info(), model->infer(pass, request.inputs));
}

std::string service_metrics(const Service& service) {
  const std::vector<std::shared_ptr<ServedModel>> models = service.models();
  std::string page = metrics_page(service.summary());
  const auto label = [](const ServedModel& model) {
    return text("model=\"{}\"", label_value(model.entry.name));
  };
  const auto per_model = [&](const char* name, const char* type, const char* help, auto value_of) {
    page += metric_heading(name, type, help);
    for (const auto& model : models)
      page += text("darter_{}{{{}}} {}\n", name, label(*model), value_of(*model));
  };
  per_model("requests_total", "counter", "Requests that the model took.",
            [](ServedModel& model) { return model.gate().tally().answered; });
  per_model("requests_refused_total", "counter", "Requests refused under overload.",
            [](ServedModel& model) { return model.gate().tally().refused; });
  per_model("requests_queued", "gauge", "Requests that wait for the model.",
            [](ServedModel& model) { return model.gate().tally().queued; });
  per_model("tensor_batches_total", "counter", "Batches that requests of tensors ran in.",
            [](ServedModel& model) { return model.tensor_batches(); });
  page += metric_heading("request_latency_seconds", "histogram", "From a whole request to its result.");
  for (const auto& model : models) {
    const Gate::Tally tally = model->gate().tally();
    page += latency_series("request_latency_seconds", label(*model), tally.latency_counts, tally.latency_sum);
  }
  return page + service.outlet_metrics();
}

}  // namespace darter::serve
