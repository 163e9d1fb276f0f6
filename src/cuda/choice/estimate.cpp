#include "cuda/choice/estimate.h"

#include <algorithm>
#include <set>

#include "ir/cost.h"

namespace darter::cuda {
namespace {

double bytes_of(const Operand& operand) {
  // Float weights are packed to 16 bits.
  const bool narrows = operand.constant() && is_float(operand.dtype());
  return static_cast<double>(element_count(operand.shape())) * (narrows ? 2 : size_of(operand.dtype()));
}

// In products of 16 bits.
double work_of(const Rates::Rough& rates, const Site& site) {
  const auto products = static_cast<double>(ir::cost_of(site.layout().graph, site.node()).macs);
  const auto results = static_cast<double>(element_count(site.output().shape()));
  if (site.node().is_conv_in_8_bits()) {
    const double share = site.op<ir::Conv>().groups > 1 ? rates.grouped_integer_share : rates.integer_share;
    return products * share + results * rates.integer_result_macs;
  }
  const auto* map = site.node().as<ir::Map>();
  const bool interprets_bytes = map != nullptr && map->links.size() > 1 &&
                                (site.input().dtype() == DType::u8 || site.output().dtype() == DType::u8);
  return interprets_bytes ? results * static_cast<double>(map->links.size()) * rates.interpreted_link_macs
                          : products;
}

}  // namespace

double rough_microseconds(const Card& card, const ChosenPlan& plan) {
  const Rates::Rough& rates = card.rates.rough;
  const plan::Layout& layout = *plan.layout;
  const double macs_per_us =
      card.multiprocessors * (card.hopper_kernels ? rates.hopper_macs_per_us : rates.mma_macs_per_us);
  double total = 0;
  for (const plan::Step& step : plan.schedule.steps) {
    std::set<ir::ValueId> own_buffers;
    double macs = 0, bytes = bytes_of(Site(layout, step.nodes.back()).output());
    for (const int index : step.nodes) {
      const ir::Node& node = layout.graph.nodes[index];
      macs += work_of(rates, {layout, index});
      for (const ir::ValueId id : node.inputs) {
        if (!own_buffers.contains(layout.placements[id].root)) bytes += bytes_of({layout, id});
      }
      own_buffers.insert(layout.placements[node.outputs[0]].root);
    }
    const bool has_bytes = Site(layout, step.nodes.front()).input().dtype() == DType::u8;
    total += (has_bytes ? rates.integer_launch_us : rates.launch_us) +
             std::max(macs / macs_per_us, bytes / (rates.share_of_bandwidth * card.memory_bytes_per_us));
  }
  return total;
}

}  // namespace darter::cuda
