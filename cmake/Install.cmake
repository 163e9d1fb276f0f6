# The shared library and what `cmake --install` or a wheel holds.

configure_file(python/darter-export bin/darter-export COPYONLY)

if(SKBUILD)
  set(CMAKE_INSTALL_BINDIR "${SKBUILD_SCRIPTS_DIR}")
  set(CMAKE_INSTALL_DATADIR "${SKBUILD_DATA_DIR}/share")
  set(CMAKE_INSTALL_DOCDIR "${SKBUILD_METADATA_DIR}/licenses")
else()
  include(GNUInstallDirs)
  include(CMakePackageConfigHelpers)

  # The objects of the modules that define the public API are all kept; the rest come as they are needed.
  add_library(darter_library SHARED $<TARGET_OBJECTS:darter_runtime> $<TARGET_OBJECTS:darter_vision>
                                    $<TARGET_OBJECTS:darter_stream> $<TARGET_OBJECTS:darter_ir>
                                    $<TARGET_OBJECTS:darter_analytics>)
  add_library(darter::darter ALIAS darter_library)
  target_link_libraries(darter_library PRIVATE darter_runtime darter_stream)
  target_include_directories(darter_library INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
  target_compile_features(darter_library INTERFACE cxx_std_20)
  target_link_options(darter_library PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map"
                      LINKER:--no-undefined)
  set_target_properties(darter_library PROPERTIES
    OUTPUT_NAME darter
    EXPORT_NAME darter
    LINKER_LANGUAGE CXX
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

  set(config_folder "${CMAKE_INSTALL_LIBDIR}/cmake/darter")
  install(TARGETS darter_library EXPORT darter INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
  install(DIRECTORY include/darter TYPE INCLUDE)
  install(EXPORT darter NAMESPACE darter:: FILE darter-config.cmake DESTINATION "${config_folder}")
  write_basic_package_version_file(darter-config-version.cmake COMPATIBILITY SameMinorVersion)
  install(FILES "${PROJECT_BINARY_DIR}/darter-config-version.cmake" DESTINATION "${config_folder}")
endif()

install(TARGETS darter RUNTIME DESTINATION "${CMAKE_INSTALL_BINDIR}")
install(PROGRAMS python/darter-export DESTINATION "${CMAKE_INSTALL_BINDIR}")

install(CODE "execute_process(COMMAND [[$<TARGET_FILE:darter>]] completion bash
              OUTPUT_FILE [[${PROJECT_BINARY_DIR}/darter.bash]] COMMAND_ERROR_IS_FATAL ANY)")
install(FILES "${PROJECT_BINARY_DIR}/darter.bash" RENAME darter
        DESTINATION "${CMAKE_INSTALL_DATADIR}/bash-completion/completions")

# The notices of everything that is compiled in.
install(FILES LICENSE NOTICE DESTINATION "${CMAKE_INSTALL_DOCDIR}")
set(notices "${CMAKE_INSTALL_DOCDIR}/third-party")
set(packages fonts-dejavu-core libcli11-dev libfmt-dev libprotozero-dev libstb-dev nlohmann-json3-dev rapidjson-dev)
if(DARTER_PORTABLE)
  list(APPEND packages libhttp-parser-dev libyaml-dev libffmpeg-nvenc-dev libdeflate-dev liblzma-dev libpng-dev libssl-dev libtiff-dev
       libopenh264-dev libwebp-dev libzstd-dev)
  install(DIRECTORY "${codecs}/licenses/" DESTINATION "${notices}" OPTIONAL)
endif()
foreach(package ${packages})
  install(FILES "/usr/share/doc/${package}/copyright" DESTINATION "${notices}/${package}" OPTIONAL)
endforeach()
