# The package `darter`. In a build tree it is under python/, ready for PYTHONPATH.

execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core STABLE_ABI PROTECT_STACK NB_SUPPRESS_WARNINGS src/module.cpp src/options.cpp src/pipeline.cpp src/results.cpp src/session.cpp)
darter_uses(_core PRIVATE base plan options runtime media vision stream)
# The static FFmpeg and C++ runtime must not meet those of OpenCV or PyTorch in the same process.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic)

set(package "${CMAKE_CURRENT_BINARY_DIR}/darter")
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
file(MAKE_DIRECTORY "${package}")
file(GLOB files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/darter" darter/*.py*)
foreach(file ${files})
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/darter/${file}" "${package}/${file}" SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION darter)
endif()
