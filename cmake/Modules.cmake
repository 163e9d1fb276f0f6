# darter_uses(TARGET PUBLIC|PRIVATE module...)
#
# Links the modules that this build has, and checks that the sources below the current folder include no others.
# The compiler cannot do that, since it must find the headers that those modules' own headers include.
function(darter_uses target visibility)
  foreach(module ${ARGN})
    if(DARTER_CUDA OR NOT module STREQUAL "cuda")
      target_link_libraries(${target} ${visibility} darter_${module})
    endif()
  endforeach()
  file(GLOB_RECURSE files CONFIGURE_DEPENDS *.cpp *.h *.cu *.cuh)
  set(script "${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake")
  string(JOIN , uses ${ARGN})
  add_custom_command(OUTPUT includes.checked
    COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" "-DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}" "-DUSES=${uses}" -P "${script}"
    COMMAND "${CMAKE_COMMAND}" -E touch includes.checked
    DEPENDS ${files} "${script}" COMMENT "Checking the includes of ${target}" VERBATIM)
  target_sources(${target} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/includes.checked")
endfunction()

# darter_module(NAME [COLD] [USES module...] [LIBRARIES library...])
#
# Makes the static library darter_NAME from every source below the current folder. Its headers are reached
# as "NAME/file.h" through a link in the build tree. The build fails if it includes a header of a module that
# it does not list under USES. COLD is for code outside the per-frame path, where a short build is worth more than -O2.
function(darter_module name)
  cmake_parse_arguments(ARG "COLD" "" "USES;LIBRARIES" ${ARGN})
  set(patterns *.cpp)
  if(DARTER_CUDA)
    list(APPEND patterns *.cu)
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  add_library(darter_${name} STATIC ${sources})

  set(root "${PROJECT_BINARY_DIR}/modules/${name}")
  file(MAKE_DIRECTORY "${root}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${root}/${name}" SYMBOLIC)
  target_include_directories(darter_${name} PUBLIC "${root}" "${PROJECT_SOURCE_DIR}/include")

  darter_uses(darter_${name} PUBLIC ${ARG_USES})
  target_link_libraries(darter_${name} PRIVATE ${ARG_LIBRARIES})
  if(ARG_COLD)
    target_compile_options(darter_${name} PRIVATE "$<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:-O1>")
  endif()
endfunction()

# darter_test(NAME USES module...)
#
# Makes the GoogleTest program test_NAME from every source in the current folder.
function(darter_test name)
  cmake_parse_arguments(ARG "" "" "USES" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(test_${name} ${sources})
  list(TRANSFORM ARG_USES PREPEND darter_)
  target_link_libraries(test_${name} PRIVATE ${ARG_USES} GTest::gtest_main)
  target_compile_options(test_${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND test_${name})
endfunction()
