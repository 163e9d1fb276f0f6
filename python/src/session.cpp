// Session, and tensors to and from Python with no copy.
#include "darter/session.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "base/shape.h"
#include "bindings.h"
#include "runtime/device.h"

namespace darter::python {
namespace {

struct ElementType {
  DType dtype;
  const char* name;  // NumPy's.
  nb::dlpack::dtype dlpack;
};

constexpr ElementType kElementTypes[] = {
    {DType::f32, "float32", nb::dtype<float>()},
    {DType::f16, "float16", {static_cast<uint8_t>(nb::dlpack::dtype_code::Float), 16, 1}},
    {DType::bf16, "bfloat16", {static_cast<uint8_t>(nb::dlpack::dtype_code::Bfloat), 16, 1}},
    {DType::f64, "float64", nb::dtype<double>()},
    {DType::i8, "int8", nb::dtype<int8_t>()},
    {DType::u8, "uint8", nb::dtype<uint8_t>()},
    {DType::i32, "int32", nb::dtype<int32_t>()},
    {DType::i64, "int64", nb::dtype<int64_t>()},
    {DType::boolean, "bool", nb::dtype<bool>()},
};

const ElementType& element_type(DType dtype) {
  return *std::find_if(std::begin(kElementTypes), std::end(kElementTypes),
                       [&](const ElementType& type) { return type.dtype == dtype; });
}

std::string type_name(nb::dlpack::dtype dtype) {
  constexpr const char* kinds[] = {"int", "uint", "float", "handle", "bfloat", "complex"};
  if (dtype == nb::dtype<bool>()) return "bool";
  return (dtype.code < std::size(kinds) ? kinds[dtype.code] : "float") + std::to_string(dtype.bits);
}

using DenseArray = nb::ndarray<nb::ro, nb::c_contig>;

Tensor borrow(const DenseArray& array, const TensorInfo& info) {
  const ElementType& type = element_type(info.dtype);
  if (array.dtype() != type.dlpack) {
    throw Error("input '" + info.name + "' has type " + type_name(array.dtype()) + ", but the model takes " +
                type.name);
  }
  const bool on_gpu = array.device_type() == nb::device::cuda::value;
  return {info.dtype,
          {array.shape_ptr(), array.shape_ptr() + array.ndim()},
          const_cast<void*>(array.data()),
          nullptr,
          on_gpu ? array.device_id() : Tensor::kHost};
}

template <class Framework>
nb::object hand_over(const Tensor& tensor) {
  const nb::capsule owner(new Tensor(tensor), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const bool on_gpu = tensor.device() != Tensor::kHost;
  return nb::ndarray<Framework>(
             tensor.data(), shape.size(), shape.data(), owner, nullptr, element_type(tensor.dtype()).dlpack,
             on_gpu ? nb::device::cuda::value : nb::device::cpu::value, on_gpu ? tensor.device() : 0)
      .cast();
}

nb::list run(Session& session, const nb::list& values, bool as_numpy) {
  std::vector<DenseArray> arrays(values.size());
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const TensorInfo& info = session.info().inputs.at(i);
    if (!nb::try_cast(values[i], arrays[i], /*convert=*/false)) {
      throw Error("input '" + info.name + "' is not a dense tensor: make it contiguous");
    }
    inputs.push_back(borrow(arrays[i], info));
  }
  std::vector<Tensor> outputs;
  {
    const nb::gil_scoped_release release;
    outputs = session.run(inputs);
  }
  return to_list(outputs, as_numpy ? hand_over<nb::numpy> : hand_over<nb::array_api>);
}

// The address, type, shape and device of any library's tensor.
nb::tuple locate(const DenseArray& array) {
  return nb::make_tuple(reinterpret_cast<uintptr_t>(array.data()), type_name(array.dtype()),
                        Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()),
                        array.device_type() == nb::device::cuda::value ? array.device_id() : Tensor::kHost);
}

DType dtype_named(const std::string& name) {
  for (const ElementType& type : kElementTypes) {
    if (name == type.name) return type.dtype;
  }
  throw Error("Darter has no tensors of " + name);
}

// ONNX Runtime's bindings pass addresses as numbers.
void* pointer_to(uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

nb::object tensor_at(uintptr_t address, const std::string& dtype, const Shape& shape, int device) {
  return hand_over<nb::array_api>({dtype_named(dtype), shape, pointer_to(address), nullptr, device});
}

// Tensors in a GPU's memory that belong to no session.
class Gpu {
 public:
  explicit Gpu(int ordinal)
      : ordinal_(ordinal),
        context_(runtime::open_device({.device = "cuda:" + std::to_string(ordinal)})->make_context()) {}

  nb::object allocate(const std::string& dtype, const Shape& shape) const {
    const size_t bytes = element_count(shape) * size_of(dtype_named(dtype));
    const plan::Buffer buffer =
        context_->device().allocate(std::max<size_t>(bytes, 1), plan::Residence::exported);
    return hand_over<nb::array_api>({dtype_named(dtype), shape, buffer.get(), buffer, ordinal_});
  }

  void copy(uintptr_t to, uintptr_t from, size_t bytes) const {
    context_->lanes().copy(pointer_to(to), pointer_to(from), bytes, plan::Lane::download);
    context_->lanes().wait(plan::Lane::download);
  }

 private:
  int ordinal_;
  std::unique_ptr<plan::Context> context_;
};

nb::tuple describe(const TensorInfo& info) {
  nb::list shape;
  for (size_t i = 0; info.shape && i < info.shape->size(); ++i) {
    const int64_t extent = (*info.shape)[i];
    shape.append(extent >= 0               ? nb::int_(extent)
                 : info.symbols[i].empty() ? nb::none()
                                           : to_str(info.symbols[i]));
  }
  return nb::make_tuple(to_str(info.name), element_type(info.dtype).name, shape);
}

nb::tuple metadata(const Session& session) {
  const ModelInfo& info = session.info();
  nb::dict custom;
  for (const auto& [key, value] : info.metadata) custom[to_str(key)] = to_str(value);
  return nb::make_tuple(to_str(info.producer), to_str(info.graph_name), to_str(info.domain),
                        to_str(info.description), to_str(info.graph_description), info.version, custom);
}

Session open(const nb::bytes& path, const Options& options) {
  const std::string name = to_string(path);
  const nb::gil_scoped_release release;
  return Session(name, options);
}

Session parse(const nb::bytes& model, const Options& options) {
  const std::span bytes(static_cast<const std::byte*>(model.data()), model.size());
  const nb::gil_scoped_release release;
  return Session(bytes, options);
}

}  // namespace

void bind_session(nb::module_& module) {
  nb::class_<Session>(module, "Session")
      .def_static("open", &open)
      .def_static("parse", &parse)
      .def("inputs", [](const Session& session) { return to_list(session.info().inputs, describe); })
      .def("outputs", [](const Session& session) { return to_list(session.info().outputs, describe); })
      .def("metadata", &metadata)
      .def("device", &Session::device)
      .def("stream", [](const Session& session) { return reinterpret_cast<uintptr_t>(session.stream()); })
      .def("run", &run);
  module.def("locate", &locate, nb::arg().noconvert());
  module.def("tensor_at", &tensor_at);
  nb::class_<Gpu>(module, "Gpu")
      .def(nb::init<int>())
      .def("allocate", &Gpu::allocate)
      .def("copy", &Gpu::copy, WithoutGil());
}

}  // namespace darter::python
