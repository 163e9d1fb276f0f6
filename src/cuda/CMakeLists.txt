darter_module(cuda USES base ir plan)
target_link_libraries(darter_cuda PUBLIC CUDA::cudart_static)
# Every weight goes through its loops before the first result.
set_property(SOURCE common/weights.cpp PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

# wgmma exists on sm_90a alone, so the Hopper kernels are compiled for that card and no other.
get_target_property(portable_sources darter_cuda SOURCES)
set(hopper_sources ${portable_sources})
list(FILTER hopper_sources INCLUDE REGEX "/src/cuda/hopper/.*\\.cu$")
if(hopper_sources)
  list(REMOVE_ITEM portable_sources ${hopper_sources})
  add_library(darter_cuda_hopper OBJECT ${hopper_sources})
  set_target_properties(darter_cuda_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
  # Sums that a loop leaves in local memory make the compiler wait for each product before it starts the next.
  target_compile_options(darter_cuda_hopper PRIVATE
    "-gencode=arch=compute_90a,code=sm_90a" -Xptxas=--warn-on-local-memory-usage)
  target_include_directories(darter_cuda_hopper PRIVATE "${PROJECT_BINARY_DIR}/modules/cuda")
  target_link_libraries(darter_cuda_hopper PRIVATE darter_base darter_ir darter_plan CUDA::cudart_static)
  set_property(TARGET darter_cuda PROPERTY SOURCES ${portable_sources} $<TARGET_OBJECTS:darter_cuda_hopper>)
endif()
