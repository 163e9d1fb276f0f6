darter_module(plan COLD USES base ir)

if(DARTER_CUDA)
  target_compile_definitions(darter_plan PRIVATE DARTER_NVTX)
  target_include_directories(darter_plan SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(darter_plan PRIVATE ${CMAKE_DL_LIBS})
endif()
