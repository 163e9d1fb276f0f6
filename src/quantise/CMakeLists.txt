find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)

darter_module(quantise USES base ir onnx passes runtime)
target_include_directories(darter_quantise SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
