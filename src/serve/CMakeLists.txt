darter_module(serve COLD USES base analytics options runtime media vision stream config LIBRARIES deps::http)

# The page and the description of the routes are compiled in as strings.
foreach(name page/index.html page/page.css page/page.js api/openapi.yaml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name})
  file(READ ${name} content)
  file(CONFIGURE OUTPUT generated/${name}.inc CONTENT "R\"file(@content@)file\"\n" @ONLY)
endforeach()
target_include_directories(darter_serve PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/generated")
