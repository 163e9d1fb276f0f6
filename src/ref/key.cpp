#include "ref/key.h"

#include <type_traits>

#include "ir/custom.h"

namespace darter::ref {
namespace {

// Field by field, because padding bytes hold anything. The structured bindings stop compiling when a
// primitive gains an attribute.
struct Writer {
  std::string key;

  template <class... Fields>
  void write(const Fields&... fields) {
    (field(fields), ...);
  }

  template <class T>
  void field(const T& value) {
    static_assert(std::has_unique_object_representations_v<T> || std::is_floating_point_v<T>);
    key.append(reinterpret_cast<const char*>(&value), sizeof(T));
  }
  template <class T>
  void field(const std::vector<T>& values) {
    field(values.size());
    for (const T& value : values) field(value);
  }
  void field(const std::shared_ptr<const ir::CustomCall>& call) { key += call->key(); }
  void field(const ir::Link& link) { write(link.fn, link.y, link.z, link.swapped, link.a, link.b); }
  void field(const ir::Activation& activation) { write(activation.fn, activation.a, activation.b); }

  template <class T>
  void operator()(const T& op) {
    if constexpr (kIsAnyOf<T, ir::Conv>) {
      const auto& [a, b, c, d, e] = op;
      write(a, b, c, d, e.has_value());
      if (e) write(e->x_zero, e->residual.step, e->residual.zero, e->y.step, e->y.zero);
    } else if constexpr (kIsAnyOf<T, ir::GroupNorm>) {
      const auto& [a, b, c, d] = op;
      write(a, b, c, d);
    } else if constexpr (kIsAnyOf<T, ir::Slice, ir::Map, ir::Reduce, ir::Scan, ir::GridSample, ir::Nms>) {
      const auto& [a, b, c] = op;
      write(a, b, c);
    } else if constexpr (kIsAnyOf<T, ir::Pool, ir::Norm, ir::Softmax, ir::TopK, ir::Frames>) {
      const auto& [a, b] = op;
      write(a, b);
    } else if constexpr (!std::is_empty_v<T>) {
      const auto& [a] = op;
      write(a);
    }
  }

  template <class T, class... Others>
  static constexpr bool kIsAnyOf = (std::is_same_v<T, Others> || ...);
};

}  // namespace

std::string key_of(const ir::Op& op) {
  Writer writer{std::string(1, static_cast<char>(op.index()))};
  std::visit(writer, op);
  return std::move(writer.key);
}

}  // namespace darter::ref
