cmake_minimum_required(VERSION 3.22)
project(darter VERSION 0.1.0 LANGUAGES NONE)

option(DARTER_TESTS "Build the tests and benchmarks" ON)
option(DARTER_PYTHON "Build the Python package" OFF)
option(DARTER_PORTABLE "Link the codecs and the C++ runtime statically" OFF)

include(cmake/Requirements.cmake)
include(cmake/Toolchain.cmake)
include(cmake/Libraries.cmake)
include(cmake/Modules.cmake)

# In order of dependency. A module's own CMakeLists.txt names the ones that it may include.
foreach(module base options analytics ir ref onnx passes plan cpu cuda runtime media vision stream config evaluate quantise serve profile)
  if(DARTER_CUDA OR NOT module STREQUAL "cuda")
    add_subdirectory(src/${module})
  endif()
endforeach()
add_subdirectory(cli)
if(DARTER_PYTHON)
  add_subdirectory(python)
endif()

include(cmake/Plugin.cmake)
include(cmake/Install.cmake)

if(DARTER_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
