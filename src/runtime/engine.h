#pragma once

#include <functional>
#include <memory>
#include <span>

#include "darter/options.h"
#include "onnx/model.h"
#include "plan/device.h"
#include "ref/builder.h"

namespace darter::runtime {

// An input with its elements. In a device's memory they are dense in some order of the axes, and whatever
// writes them is done or queued on the compute lane.
struct Operand {
  Array array;
  bool on_device = false;
};

// One model on one device. The public Session, the pipeline and the profiler all stand on it.
// One thread at a time may use it.
class Engine {
 public:
  Engine(onnx::Model model, const Options& options);
  ~Engine();

  const onnx::Model& model() const;
  plan::Context& context() const;
  plan::Device& device() const { return context().device(); }
  // Any thread may ask.
  Precision precision() const;
  // For the programs that are compiled or looked up from now on.
  void set_precision(Precision precision);
  // Whether activations are kept in f16, whose largest number is 65504.
  bool can_overflow() const;
  // Whether the user left the precision to Darter.
  bool may_change_precision() const;

  // Fails, listing them, if the model has unsupported operators. Planning would too, but needs shapes.
  void require_supported() const;

  // Changes the lowered graph before the passes see it, as a task does to append its decoding.
  using Edit = std::function<void(ref::Builder& builder)>;

  // The graph after the passes, before precisions are assigned.
  ir::Graph optimised_graph(std::span<const onnx::Binding> inputs, const Edit& edit = {});
  // A new program, which the caller keeps.
  std::unique_ptr<plan::Program> compile(std::span<const onnx::Binding> inputs, const Edit& edit = {});
  // The program for these inputs from a bounded cache. The reference lasts until the next call.
  plan::Program& program_for(std::span<const onnx::Binding> inputs);

  // Where the data decides sizes in the model, the three above throw onnx::DependsOnData. For such a model,
  // this leaves only what comes before the first of those nodes, so that a tool can report on it, and gives
  // true. Call it before any plan is made.
  bool keep_first_part(std::span<const onnx::Binding> inputs);
  // Runs any model part by part, and gives new dense outputs in host memory. The NaNs and infinities between
  // the parts are added to `non_finite`, which is in pinned memory.
  std::vector<Array> drive(std::span<const Operand> inputs, plan::NonFinite* non_finite = nullptr);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// As in "[batch, 3, 224, ?]".
std::string declared_shape(const onnx::Signature& signature);
// Fails, giving both types and shapes, unless a tensor has the input's type.
void require_type(const onnx::Signature& input, DType dtype, const Shape& shape);
// The position of the named input. Fails, listing the inputs, if there is none.
size_t input_index(const onnx::Header& header, const std::string& name);

}  // namespace darter::runtime
