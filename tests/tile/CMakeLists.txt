# Plug-ins for tests/e2e/models/test_plugins.py.
darter_add_plugin(tile_calls calls.cpp)
darter_add_plugin(tile_faults faults.cpp TWIN_ONLY)

add_library(tile_future MODULE future.cpp)
target_include_directories(tile_future PRIVATE "${PROJECT_SOURCE_DIR}/include")
