find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

darter_module(base LIBRARIES Threads::Threads)
set_property(SOURCE convert.cpp PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3> -fno-trapping-math)
# Only format.cpp compiles fmt's implementation, so there is no library to link or ship.
get_target_property(fmt_headers fmt::fmt-header-only INTERFACE_INCLUDE_DIRECTORIES)
target_include_directories(darter_base SYSTEM PUBLIC ${fmt_headers})
