// A Conv that does the work of the node before it as it loads its input, so that no copy of that input is
// made.
#include "cuda/choice/choose.h"
#include "cuda/choice/families.h"

namespace darter::cuda {
namespace {

// A step of its own, which reads the one tensor and writes the other.
double separate_microseconds(const Card& card, const Site& lead) {
  constexpr double kLaunchUs = 2, kShareOfBandwidth = 0.7;
  const double elements = static_cast<double>(lead.input().size()) + lead.output().size();
  return kLaunchUs + 2 * elements / (kShareOfBandwidth * card.memory_bytes_per_us);
}

Candidates offer(const Start& start) {
  const Site lead = start.site();
  const bool frames = lead.node().as<ir::Frames>() != nullptr;
  if (!frames && !Scaling::at(lead)) return {};
  const int reader = lead.only_reader();
  if (reader < 0 || start.taken[reader] || !Site(start.layout, reader).node().as<ir::Conv>()) return {};
  const ConvSite conv = ConvSite(start.layout, reader).reading_through(start.node);
  const Operand x = conv.source();
  if (conv.op().groups > 1 || conv.op().integer || conv.window().is_pointwise() == frames ||
      !are_same_elements(lead.output(), conv.input()) ||
      conv.input().channels() != lead.output().channels() || !is_short_float(x.dtype()) ||
      x.dtype() != conv.storage() || !x.has_vectors() || !x.is_rows() ||
      (frames && conv.input().shape() != lead.output().shape())) {
    return {};
  }

  const Candidate alone = best_of(candidates_at({start.card, start.layout, reader, start.taken}), {});
  // A Conv that starts a longer fusion saves more that way, unless it is only a shortcut.
  const bool is_free = alone.step.nodes.size() == 1 || frames;
  const double separate = alone.microseconds + separate_microseconds(start.card, lead);
  Candidates all;
  for (const auto candidates_for : {hopper_gemms_for, hopper_patches_for, mma_convs_for}) {
    for (Candidate& candidate : candidates_for(start.card, conv)) {
      candidate.step.nodes = {start.node, reader};
      candidate.step.kernel += frames ? "+frames" : "+scaling";
      candidate.pays = is_free && candidate.microseconds < separate;
      all.push_back(std::move(candidate));
    }
  }
  return all;
}

}  // namespace

const Family kReadThrough{offer};

}  // namespace darter::cuda
