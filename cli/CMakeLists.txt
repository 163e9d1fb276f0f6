find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp quantize/*.cpp)
add_executable(darter ${sources})
target_include_directories(darter PRIVATE .)
include(new_op/embed.cmake)
darter_uses(darter PRIVATE base analytics options onnx runtime media vision stream config evaluate quantise serve profile)
target_link_libraries(darter PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
# Nothing here is on a hot path, and CLI11 takes several times as long to compile when optimised.
set_property(SOURCE main.cpp PROPERTY COMPILE_OPTIONS -O0)
