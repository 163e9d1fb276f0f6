add_executable(bench_streams stream_bench.cpp)
target_link_libraries(bench_streams PRIVATE darter_stream)

if(TARGET darter_vision)
  add_executable(bench_preprocess preprocess.cpp)
  target_link_libraries(bench_preprocess PRIVATE darter_vision)
endif()

add_executable(bench_session_call session_call.cpp)
target_link_libraries(bench_session_call PRIVATE darter_runtime)

add_executable(bench_new_shapes new_shapes.cpp)
target_link_libraries(bench_new_shapes PRIVATE darter_profile)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_library(bench_avx2_only MODULE avx2_only.cpp)
endif()

if(DARTER_CUDA)
  add_executable(bench_cub_peers cub_peers.cu)
  target_link_libraries(bench_cub_peers PRIVATE darter_cuda)

  add_library(bench_costs_layers STATIC costs/layers.cpp)
  target_link_libraries(bench_costs_layers PUBLIC darter_cuda)
  foreach(tool measure fit)
    add_executable(bench_costs_${tool} costs/${tool}.cpp)
    target_link_libraries(bench_costs_${tool} PRIVATE bench_costs_layers)
  endforeach()
endif()
