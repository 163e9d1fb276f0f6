# Compilers, flags and output folders.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-Wno-sign-compare>")
add_link_options(LINKER:--as-needed)
if(DARTER_PORTABLE)
  # The shared library is left out: it must throw and catch with the same C++ runtime as its users.
  string(APPEND CMAKE_EXE_LINKER_FLAGS " -static-libstdc++ -static-libgcc")
  string(APPEND CMAKE_MODULE_LINKER_FLAGS " -static-libstdc++ -static-libgcc")
endif()

find_program(CCACHE ccache)
if(CCACHE)
  # With a base directory, checkouts and presets share their objects.
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" "${CCACHE}")
  # ccache takes -gencode for a debugging flag, and would then tie the object to its build folder.
  set(CMAKE_CUDA_COMPILER_LAUNCHER env CCACHE_NOHASHDIR=1 ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

if(NOT DEFINED DARTER_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  find_package(CUDAToolkit 12.8 QUIET)
  if(CMAKE_CUDA_COMPILER AND CUDAToolkit_FOUND)
    set(DARTER_CUDA ON)
  else()
    set(DARTER_CUDA OFF)
    # Forgotten, so that a toolkit that is installed later is found.
    unset(CMAKE_CUDA_COMPILER CACHE)
    message(NOTICE "No nvcc of CUDA 12.8 or later was found: building for the CPU only.")
  endif()
endif()

if(DARTER_CUDA)
  # Each further architecture costs a whole compile of the portable kernels. The PTX serves later cards.
  set(CMAKE_CUDA_ARCHITECTURES "75-real;80;90-real" CACHE STRING "Targets of the portable CUDA kernels")
  enable_language(CUDA)
  find_package(CUDAToolkit 12.8 REQUIRED)
  # CMake learnt this flag only in 3.25.2.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  list(APPEND CMAKE_CUDA_COMPILE_FEATURES cuda_std_20)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  set(CMAKE_CUDA_FLAGS_RELEASE "-O1 -DNDEBUG")
  # A strict build fails on a spill. ptxas's own flag for that would be stored with the PTX, and the driver
  # would then refuse any kernel that spills on a later card.
  if(DEFINED ENV{DARTER_STRICT})
    add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>")
  endif()
  # By default the machine code is not compressed, and is then two fifths of the program.
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--compress-mode=size;-Xptxas=--warn-on-spills>")
endif()
