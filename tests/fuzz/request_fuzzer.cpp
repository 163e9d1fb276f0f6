// Reads what a client sends as HTTP requests, and then each request in every way that a route would.
#include "serve/api/access.h"
#include "serve/api/inference_protocol.h"
#include "serve/http/reader.h"
#include "serve/streams/vetting.h"

namespace {

using namespace darter;
using namespace darter::serve;

void attempt(const std::function<void()>& step) {
  try {
    step();
  } catch (const Error&) {
    // Refusing is a right answer.
  }
}

void read_tensors(const Request& request, DType dtype) {
  ModelInfo model{.inputs = {{"x", dtype, std::vector<int64_t>{-1, 2}}, {"y", DType::i64}}};
  model.outputs = model.inputs;
  const TensorRequest read = read_tensor_request(request, model);
  const Response response = tensor_response(read, "echo", model, read.inputs);
  std::string sent = response.body;
  for (const std::string_view attachment : response.attachments) sent += attachment;
}

void read_entry(const Request& request) {
  config::Node entry = config::parse_json(request.body);
  entry.key = request.path.empty() ? "" : request.path.back();
  const config::StreamContext context{.models = {"model"}, .default_model = "model"};
  config::Node keys = config::read_stream(vetted(entry, {}, nullptr), context).keys;
  // What goes into the state must come out of it.
  try {
    keys = config::parse_json(config::to_json(keys));
    keys.key = entry.key;
    config::read_stream(keys, context).shown();
  } catch (const Error&) {
    std::abort();
  }
}

void use(const Request& request) {
  static const Doorkeeper doorkeeper({}, {.host = "127.0.0.1", .on_loopback = true});
  attempt([&] { doorkeeper.check_site(request); });
  attempt([&] { config::to_json(std::string(upload_of(request).bytes)); });
  attempt([&] { inflated(request.body, 1 << 18); });
  for (const DType dtype : {DType::f32, DType::f16, DType::u8, DType::boolean})
    attempt([&] { read_tensors(request, dtype); });
  attempt([&] { read_entry(request); });
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view all(reinterpret_cast<const char*>(data), size);
  RequestReader reader;
  attempt([&] {
    // In pieces, as a socket gives them.
    const size_t step = 1 + size % 97;
    for (size_t at = 0; at < size; at += step) {
      for (std::string_view piece = all.substr(at, step); !piece.empty();) {
        reader.feed(piece);
        if (reader.stage() == RequestReader::Stage::head_read) reader.read_body(true);
        if (reader.stage() != RequestReader::Stage::complete) continue;
        use(reader.request);
        reader.reset();
      }
    }
  });
  // A mutation seldom keeps the stated length right.
  if (!reader.request.body.empty()) use(reader.request);
  return 0;
}
