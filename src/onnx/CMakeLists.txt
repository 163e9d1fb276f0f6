find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)

darter_module(onnx COLD USES base ir ref)
set_property(SOURCE ops/selection.cpp PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3> -fno-trapping-math)
target_include_directories(darter_onnx SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
