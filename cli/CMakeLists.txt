find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(darter ${sources})
include(new_op/embed.cmake)
target_link_libraries(darter PRIVATE darter_runtime CLI11::CLI11 deps::libevent darter_stream darter_profile)
# Nothing here is on a hot path, and CLI11 takes several times as long to compile when optimised.
set_property(SOURCE main.cpp PROPERTY COMPILE_OPTIONS -O0)
