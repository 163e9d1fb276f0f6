#include "cuda/choice/family.h"

namespace darter::cuda {

Candidate plain_step(int node, std::string kernel, Enqueue enqueue, size_t scratch_bytes) {
  return {{{node}, std::move(kernel), scratch_bytes}, [=](Binder& binder) -> Launcher {
            const Site site(binder, node);
            for (const ir::ValueId input : site.node().inputs) binder.use(input);
            return [=](const Addresses& addresses, cudaStream_t stream) { enqueue(site, addresses, stream); };
          }};
}

plan::Demand rows_then_dense(const Card& /*card*/, const ir::Graph& /*graph*/, const ir::Node& /*node*/,
                             int index) {
  return {index == 0 ? plan::Demand::Form::rows : plan::Demand::Form::dense};
}

}  // namespace darter::cuda
