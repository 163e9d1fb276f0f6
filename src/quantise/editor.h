// Changes an ONNX file, and leaves every field that it does not know as it was.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "onnx/file/file.h"

namespace darter::quantise {

class Editor {
 public:
  // `file` was read from `bytes`, but its nodes may have other inputs since. Both must outlive the editor.
  Editor(std::string_view bytes, const onnx::File& file);

  // Both give the name of the new tensor, which starts with `stem`. A node is placed before its first reader.
  // With an `element`, the array holds the bytes of that type.
  std::string add_constant(const std::string& stem, const Array& array, onnx::Element element = {});
  std::string add_node(const std::string& stem, const std::string& type,
                       const std::vector<std::string>& inputs,
                       const std::map<std::string, int64_t>& attributes = {});

  // Of one of the file's nodes.
  void set_input(const onnx::Node& node, size_t index, std::string tensor);
  // Makes the node's result its own sum with `addend`.
  void add_to_result(const onnx::Node& node, const std::string& addend);

  // The new file, with external data inside it and without the constants that nothing reads any more.
  std::string write(const std::map<std::string, std::string>& metadata) const;

 private:
  struct Added {
    std::vector<std::string> inputs;
    std::string bytes;
  };
  struct Change {
    std::map<size_t, std::string> inputs;
    std::string result, addend;  // The name under which the node now writes, and what is added to that.
  };
  class GraphWriter;

  std::string fresh_name(const std::string& stem);

  std::string_view bytes_;
  const onnx::File& file_;
  std::set<std::string, std::less<>> names_;
  std::map<std::string, std::pair<Array, onnx::Element>, std::less<>> constants_;
  std::map<std::string, Added, std::less<>> added_;
  std::map<const onnx::Node*, Change> changes_;
};

}  // namespace darter::quantise
