find_package(nlohmann_json REQUIRED)

darter_module(profile COLD USES base ir ref onnx passes plan cuda runtime LIBRARIES nlohmann_json::nlohmann_json)
set_source_files_properties(hardware/cpu_peaks.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")
set_source_files_properties(report/json.cpp target_file.cpp PROPERTIES COMPILE_OPTIONS -O0)

# The HTML report's page is compiled in as a string.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/page.html)
file(READ report/page.html page)
file(CONFIGURE OUTPUT generated/page.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)
target_include_directories(darter_profile PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/generated")

if(DARTER_CUDA)
  set_property(SOURCE hardware/devices.cpp hardware/peaks.cpp PROPERTY COMPILE_DEFINITIONS DARTER_WITH_CUDA)
  # wgmma exists on sm_90a alone, so its file is compiled for that target and no other.
  get_target_property(sources darter_profile SOURCES)
  list(FILTER sources EXCLUDE REGEX "hopper_peaks\\.cu$")
  add_library(darter_profile_hopper OBJECT hardware/hopper_peaks.cu)
  set_target_properties(darter_profile_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(darter_profile_hopper PRIVATE "-gencode=arch=compute_90a,code=sm_90a")
  target_include_directories(darter_profile_hopper PRIVATE "${PROJECT_BINARY_DIR}/modules/profile")
  target_link_libraries(darter_profile_hopper PRIVATE darter_base)
  set_property(TARGET darter_profile PROPERTY SOURCES ${sources} $<TARGET_OBJECTS:darter_profile_hopper>)
endif()
