#include "serve/api/router.h"

#include <cctype>

#include "base/format.h"
#include "base/parse.h"
#include "serve/api/inference_protocol.h"
#include "serve/metrics.h"

namespace darter::serve {
namespace {

using config::Node;

constexpr const char* kDescription =
#include "api/openapi.yaml.inc"
    ;
constexpr const char* kHtml =
#include "page/index.html.inc"
    ;
constexpr const char* kStyle =
#include "page/page.css.inc"
    ;
constexpr const char* kScript =
#include "page/page.js.inc"
    ;

Response get_page(const Call& /*call*/) {
  return {
      200,
      "text/html; charset=utf-8",
      kHtml,
      {{"Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src blob: data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"},
       {"Referrer-Policy", "same-origin"}}};
}

Response get_health(const Call& call) {
  if (call.service.summary().stalled) return error_response(503, "results have stopped");
  return {200, "text/plain; charset=utf-8", "ok\n"};
}

Response model_is_ready(const Call& call) {
  call.service.model(call.name);
  return json_response(Node::map({{"name", call.name}, {"ready", true}}));
}

template <Node (*Describe)(const std::string&, const ModelInfo&)>
Response about_model(const Call& call) {
  return json_response(Describe(call.name, call.service.model(call.name)->info()));
}

Response get_repository_index(const Call& call) {
  Node index = Node::list();
  for (const auto& model : call.service.models())
    index.items.push_back(
        Node::map({{"name", model->entry.name}, {"version", kModelVersion}, {"state", "READY"}}));
  return json_response(index);
}

const std::map<std::string, Response (*)(const Call&), std::less<>> kOperations{
    {"page", get_page},
    {"pageStyle",
     [](const Call&) {
       return Response{200, "text/css; charset=utf-8", kStyle};
     }},
    {"pageScript",
     [](const Call&) {
       return Response{200, "text/javascript; charset=utf-8", kScript};
     }},
    {"health", get_health},
    {"listModels", list_models},
    {"getModel", get_model},
    {"predict", predict_picture},
    {"listStreams", list_streams},
    {"getStream", get_stream},
    {"putStream", put_stream},
    {"deleteStream", delete_stream},
    {"followResults", follow_results},
    {"getSnapshot", get_snapshot},
    {"serverMetadata", [](const Call&) { return json_response(server_metadata()); }},
    {"serverLive",
     [](const Call&) {
       return json_response(Node::map({{"live", true}}));
     }},
    {"serverReady",
     [](const Call&) {
       return json_response(Node::map({{"ready", true}}));
     }},
    {"repositoryIndex", get_repository_index},
    {"modelMetadata", about_model<model_metadata>},
    {"modelConfig", about_model<model_configuration>},
    {"modelReady", model_is_ready},
    {"infer", infer_tensors},
};

// A stream's other keys are the options.
void add_stream_keys(Node& description) {
  Node& properties =
      *description.find("components")->find("schemas")->find("StreamEntry")->find("properties");
  RunOptions ignored;
  for (const options::Option& option : config::stream_keys(ignored)) {
    if (!config::takes_a_path(option)) properties.set(option.name, Node::map({{"description", option.help}}));
  }
}

// The protocol has each of a model's routes again under its version.
void add_versioned_paths(Node& paths) {
  constexpr std::string_view kModel = "/v2/models/{name}";
  for (Node path : std::vector(paths.items)) {
    if (!path.key.starts_with(kModel)) continue;
    for (Node& method : path.items) {
      if (Node* operation = method.find("operationId")) operation->scalar += "OfVersion";
    }
    const std::string key = std::string(path.key).insert(kModel.size(), text("/versions/{}", kModelVersion));
    paths.set(key, std::move(path));
  }
}

std::string server_metrics(HttpShared& server) {
  std::string page =
      metric("http_connections", "gauge", "Open connections.", static_cast<int64_t>(server.connections)) +
      metric_heading("http_responses_total", "counter", "Responses by status.");
  const std::lock_guard lock(server.mutex);
  for (const auto& [status, count] : server.responses)
    page += text("darter_http_responses_total{{code=\"{}\"}} {}\n", status, count);
  return page;
}

}  // namespace

Router::Router(Service& service, const Doorkeeper& doorkeeper) : service_(service), doorkeeper_(doorkeeper) {
  Node description = config::parse_yaml(kDescription);
  std::erase_if(description.items, [](const Node& member) { return member.key == "x-anchors"; });
  description.find("info")->set("version", version());
  add_stream_keys(description);
  add_versioned_paths(*description.find("paths"));
  description_ = config::to_json(description);

  for (const Node& path : description.find("paths")->items) {
    for (const Node& method : path.items) {
      const Node *operation = method.find("operationId"), *security = method.find("security");
      if (!operation) continue;
      Route route{method.key, operation->scalar.substr(0, operation->scalar.find("OfVersion")),
                  split(path.key, '/'),
                  !security                 ? Role::control
                  : security->items.empty() ? Role::anyone
                                            : Role::inference};
      for (char& letter : route.method) letter = static_cast<char>(std::toupper(letter));
      std::erase(route.path, "");
      routes_.push_back(std::move(route));
    }
  }
}

Router::Match Router::match(const Request& request) const {
  const std::string method = request.method == "HEAD" ? "GET" : request.method;
  Match found;
  for (const Route& route : routes_) {
    std::string name;
    const auto fits = [&](const std::string& pattern, const std::string& segment) {
      if (pattern == "{name}") name = segment;
      return pattern == "{name}" || pattern == segment;
    };
    if (!std::equal(route.path.begin(), route.path.end(), request.path.begin(), request.path.end(), fits))
      continue;
    if (route.method == method) return {&route, name};
    found.other_methods += (found.other_methods.empty() ? "" : ", ") + route.method;
  }
  return found;
}

std::optional<Response> Router::screen(const Request& request) {
  doorkeeper_.check_site(request);
  const auto [route, name, other_methods] = match(request);
  if (!route && other_methods.empty())
    return error_response(404, "there is no such route; /openapi.json lists them");
  if (!route) {
    Response response = error_response(405, text("this route takes {}", other_methods));
    response.headers = {{"Allow", other_methods}};
    return response;
  }
  doorkeeper_.check_token(request, route->role);
  if (route->operation == "predict" || route->operation == "infer")
    service_.model(name)->gate().require_room();
  // Or a client without a token could fill the room for bodies.
  if (route->method == "GET" && request.has_body) return error_response(400, "a GET takes no body");
  return std::nullopt;
}

Response Router::answer(const Request& request, HttpShared& server) {
  const Match found = match(request);
  const std::string& operation = found.route->operation;
  if (operation == "description") return {200, "application/json", description_};
  if (operation == "metrics") return {200, kMetricsType, service_metrics(service_) + server_metrics(server)};
  return kOperations.at(operation)({request, found.name, service_});
}

}  // namespace darter::serve
