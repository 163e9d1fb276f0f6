#include <array>

#include "base/format.h"
#include "base/parse.h"
#include "darter/image.h"
#include "serve/api/handlers.h"

namespace darter::serve {
namespace {

using config::Node;

// Averages squares of `factor` pixels a side.
Tensor shrunk(const Tensor& picture, int64_t factor) {
  const int64_t pitch = 3 * picture.shape()[1];
  const int64_t height = picture.shape()[0] / factor, width = picture.shape()[1] / factor;
  if (factor == 1 || height == 0) return picture;
  Tensor small(DType::u8, {height, width, 3});
  auto* out = static_cast<uint8_t*>(small.data());
  std::vector<int64_t> sums(pitch);
  for (int64_t y = 0; y < height; ++y) {
    std::fill(sums.begin(), sums.end(), 0);
    const uint8_t* row = static_cast<const uint8_t*>(picture.data()) + y * factor * pitch;
    for (int64_t line = 0; line < factor; ++line, row += pitch) {
      for (int64_t x = 0; x < pitch; ++x) sums[x] += row[x];
    }
    for (int64_t x = 0; x < width; ++x) {
      std::array<int64_t, 3> total{};
      for (int64_t i = 0; i < 3 * factor; ++i) total[i % 3] += sums[3 * factor * x + i];
      for (const int64_t channel : total) *out++ = channel / (factor * factor);
    }
  }
  return small;
}

}  // namespace

Response list_streams(const Call& call) {
  Node streams = Node::list();
  for (const auto& stream : call.service.streams()) streams.items.push_back(stream->describe());
  return json_response(Node::map({{"streams", streams}}));
}

Response get_stream(const Call& call) { return json_response(call.service.stream(call.name)->describe()); }

Response put_stream(const Call& call) {
  constexpr size_t kLargestEntry = 1 << 20;
  if (call.request.body.size() > kLargestEntry) throw Refusal(413, "the entry is beyond the limit of 1 MiB");
  Node entry;
  try {
    entry = config::parse_json(call.request.body);
  } catch (const Error& error) {
    fail("the body: {}", error.what());
  }
  entry.key = call.name;
  const auto [stream, is_new] = call.service.put_stream(std::move(entry));
  return json_response(stream->describe(), is_new ? 201 : 200);
}

Response delete_stream(const Call& call) {
  call.service.remove_stream(call.name);
  return {204};
}

Response follow_results(const Call& call) {
  const std::shared_ptr<Audience> audience = call.service.stream(call.name)->audience;
  return {.type = "text/event-stream",
          .headers = {{"X-Accel-Buffering", "no"}},  // Or nginx would hold the events back.
          .stream = [audience, listener = audience->join()](const SendMore& send) {
            audience->send_to(*listener, send);
          }};
}

Response get_snapshot(const Call& call) {
  int64_t least_width = INT32_MAX;
  for (const auto& [key, value] : call.request.query) {
    if (key == "width") least_width = parse_integer(value, 16, INT32_MAX);
  }
  // Each takes a whole frame in RGB.
  static Gate gate(4, 256);
  const Gate::Pass pass(gate);
  const std::optional<Tensor> picture = call.service.stream(call.name)->snapshot();
  if (!picture) throw Refusal(503, text("the stream '{}' has given no picture yet", call.name));
  return {200, "image/jpeg",
          to_jpeg(shrunk(*picture, std::max<int64_t>(1, picture->shape()[1] / least_width)))};
}

}  // namespace darter::serve
