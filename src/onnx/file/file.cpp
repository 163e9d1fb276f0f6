#include "onnx/file/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <future>
#include <system_error>

#include "base/cores.h"
#include "base/format.h"
#include "base/pages.h"

namespace darter::onnx {

std::optional<DType> dtype_for(Element element) {
  switch (element) {
    case Element::f32: return DType::f32;
    case Element::u8: return DType::u8;
    case Element::i8: return DType::i8;
    case Element::i32: return DType::i32;
    case Element::i64: return DType::i64;
    case Element::boolean: return DType::boolean;
    case Element::f16: return DType::f16;
    case Element::f64: return DType::f64;
    case Element::bf16: return DType::bf16;
    default: return std::nullopt;
  }
}

std::string name_of(Element element) {
  constexpr const char* kNames[] = {
      "undefined",      "float",    "uint8",        "int8",           "uint16",
      "int16",          "int32",    "int64",        "string",         "bool",
      "float16",        "double",   "uint32",       "uint64",         "complex64",
      "complex128",     "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2",
      "float8e5m2fnuz", "uint4",    "int4",         "float4e2m1",     "float8e8m0",
      "uint2",          "int2"};
  const auto code = static_cast<uint32_t>(element);
  return code < std::size(kNames) ? kNames[code] : text("type {}", code);
}

const Attribute* Node::find(Name attribute) const {
  for (const Attribute& candidate : attributes) {
    if (candidate.name == attribute) return &candidate;
  }
  return nullptr;
}

std::string function_key(Name domain, Name name, Name overload) {
  return text("{}:{}:{}", domain, name, overload);
}

const Function* File::function_for(const Node& node) const {
  if (functions.empty()) return nullptr;
  const auto found = functions.find(function_key(node.domain, node.type, node.overload));
  return found == functions.end() ? nullptr : &found->second;
}

Node resolved(Node node, const Node& caller, const Function& function) {
  std::vector<Attribute> attributes;
  for (const Attribute& attribute : node.attributes) {
    const Attribute* source = attribute.reference.empty() ? &attribute : caller.find(attribute.reference);
    for (const Attribute& fallback : function.defaults) {
      if (source == nullptr && fallback.name == attribute.reference) source = &fallback;
    }
    if (source == nullptr) continue;
    if (source != &attribute && source->graph) fail("a graph as a function's attribute is not supported");
    attributes.push_back(*source);
    attributes.back().name = attribute.name;
  }
  node.attributes = std::move(attributes);
  node.label = text("{}/{}", caller.label, node.label);
  return node;
}

Bytes copy_of_file(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail("cannot open {}: {}", path, std::generic_category().message(errno));
  const std::unique_ptr<const int, void (*)(const int*)> closer(&descriptor,
                                                                [](const int* open) { close(*open); });
  struct stat before {};
  if (fstat(descriptor, &before) != 0 || !S_ISREG(before.st_mode)) {
    fail("{} is {}, not a regular file", path, S_ISDIR(before.st_mode) ? "a folder" : "a pipe or device");
  }
  const size_t size = before.st_size;
  if (size == 0) return {};
  if (size > size_t{1} * sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE))
    fail("{} has {} MiB, which is more than this machine's memory", path, size >> 20);

  const std::shared_ptr<std::byte> copy = allocate_pages(size);
  const auto read_part = [&](size_t begin, size_t end) {
    for (ssize_t count = 1; begin < end && count > 0; begin += count) {
      count = pread(descriptor, copy.get() + begin, end - begin, static_cast<off_t>(begin));
      if (count < 0) fail("cannot read {}: {}", path, std::generic_category().message(errno));
    }
  };
  // Clearing and filling the pages is a good part of the time that a large model takes to start.
  constexpr size_t kSmallestPart = 16 << 20, kMostReaders = 8;
  const size_t part = std::max(
      kSmallestPart, round_up(ceil_div(size, std::min<size_t>(usable_cores(), kMostReaders)), kHugePage));
  std::vector<std::future<void>> others;
  for (size_t begin = part; begin < size; begin += part)
    others.push_back(std::async(read_part, begin, std::min(begin + part, size)));
  read_part(0, std::min(part, size));
  for (std::future<void>& other : others) other.get();

  struct stat after {};
  fstat(descriptor, &after);
  if (after.st_size != before.st_size || after.st_mtim.tv_sec != before.st_mtim.tv_sec ||
      after.st_mtim.tv_nsec != before.st_mtim.tv_nsec) {
    fail("{} changed while it was being read; try again once it has been written", path);
  }
  return {{reinterpret_cast<const char*>(copy.get()), size}, copy};
}

}  // namespace darter::onnx
