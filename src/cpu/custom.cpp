// A plug-in's operator. It is one task, which hands the blocks of each of its launches to the pool.
#include "ir/custom.h"

#include "cpu/operation.h"
#include "cpu/thread_pool.h"

namespace darter::cpu {

Operation prepare(Preparation& preparation, const ir::Node& node, const ir::Custom& op) {
  const ir::CustomCall::Device device{false, preparation.threads};
  abi::Call prepared = op.call->prepare(device, preparation.graph(), node);
  // Not the step's own scratch, of which every thread would get a copy.
  const Array scratch(DType::u8, {prepared.scratch_bytes});
  prepared.parallel_for = [](void* pool, int64_t count, void (*task)(void*, int64_t), void* data) {
    static_cast<ThreadPool*>(pool)->run(count, [&](int64_t index, int /*thread*/) { task(data, index); });
  };
  const auto run = [=, inputs = node.inputs, outputs = node.outputs](const Frame& frame, int64_t /*task*/) {
    abi::Call call = prepared;
    for (size_t i = 0; i < inputs.size(); ++i) call.inputs[i].data = frame.at(inputs[i]);
    for (size_t i = 0; i < outputs.size(); ++i) call.outputs[i].data = frame.at(outputs[i]);
    call.queue = &frame.pool;
    call.scratch = scratch.data();
    op.call->run(device, call);
  };
  return {.kernel = op.call->name(), .tasks = 1, .run = run};
}

}  // namespace darter::cpu
