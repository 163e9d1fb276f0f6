#include "cuda/branches.h"

#include "cuda/error.h"
#include "ir/cost.h"

namespace darter::cuda {
namespace {

// For an average step: what an H100 does in about the time that a launch takes.
constexpr double kSmallMacs = 5e8;
constexpr double kSmallBytes = 8e6;

Mark mark(cudaStream_t stream) {
  Mark event = make_mark();
  check(cudaEventRecord(event.get(), stream), "mark a branch of the graph");
  return event;
}

void follow(cudaStream_t stream, const Mark& earlier) {
  check(cudaStreamWaitEvent(stream, earlier.get()), "order two branches of the graph");
}

}  // namespace

int strands_worth_having(const plan::Layout& layout, size_t steps) {
  double macs = 0;
  double bytes = 0;
  auto count = static_cast<double>(steps);
  for (const ir::Node& node : layout.graph.nodes) {
    const ir::Cost cost = ir::cost_of(layout.graph, node);
    macs += static_cast<double>(cost.macs);
    bytes += static_cast<double>(cost.bytes);
    // Each of its time steps waits for the one before, which leaves room for the other direction.
    if (node.as<ir::Recurrent>() != nullptr)
      count += static_cast<double>(layout.graph.shape(node.outputs[0])[0]);
  }
  return macs < kSmallMacs * count && bytes < kSmallBytes * count ? plan::kMostStrands : 1;
}

void capture_strands(const plan::Strands& strands, cudaStream_t capturing,
                     const std::function<void(int step, cudaStream_t stream)>& enqueue) {
  std::vector<Stream> sides;
  for (int strand = 1; strand < strands.count; ++strand) {
    follow(sides.emplace_back(make_stream()).get(), mark(capturing));
  }
  std::vector<bool> awaited(strands.places.size());
  for (const plan::Strands::Place& place : strands.places) {
    for (const int step : place.waits) awaited[step] = true;
  }

  std::vector<Mark> done(strands.places.size());
  for (int step = 0; step < strands.places.size(); ++step) {
    const plan::Strands::Place& place = strands.places[step];
    cudaStream_t stream = place.strand == 0 ? capturing : sides[place.strand - 1].get();
    for (const int earlier : place.waits) follow(stream, done[earlier]);
    enqueue(step, stream);
    if (awaited[step]) done[step] = mark(stream);
  }
  for (const Stream& side : sides) follow(capturing, mark(side.get()));
}

}  // namespace darter::cuda
