# The targets deps::ffmpeg, deps::stills, deps::http and deps::yaml: the system's shared libraries, or with
# DARTER_PORTABLE static ones. scripts/build-codecs makes the static codecs.

add_library(deps::ffmpeg INTERFACE IMPORTED)
add_library(deps::stills INTERFACE IMPORTED)
add_library(deps::http INTERFACE IMPORTED)
add_library(deps::yaml INTERFACE IMPORTED)
set(ffmpeg_libraries avdevice avformat avcodec swscale avutil)

if(DARTER_PORTABLE)
  set(DARTER_CODECS "" CACHE PATH "A folder of static codec libraries, in place of scripts/build-codecs's")
  set(codecs "${DARTER_CODECS}")
  if(NOT codecs)
    set(script "${PROJECT_SOURCE_DIR}/scripts/build-codecs")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${script}")
    execute_process(COMMAND "${script}" OUTPUT_VARIABLE codecs OUTPUT_STRIP_TRAILING_WHITESPACE
                    COMMAND_ERROR_IS_FATAL ANY)
  endif()

  list(TRANSFORM ffmpeg_libraries REPLACE ".+" "${codecs}/lib/lib\\0.a")
  target_link_libraries(deps::ffmpeg INTERFACE ${ffmpeg_libraries} "${codecs}/lib/libdav1d.a" -l:libopenh264.a
                        -l:libssl.a -l:libcrypto.a z m ${CMAKE_DL_LIBS})
  # The distribution compiles these two for programs. They fit into a shared library too, once they name no
  # variable of the C library: src/media/stills/portable.cpp defines the one that they get instead.
  foreach(name tiff png16)
    find_library(static_${name} lib${name}.a REQUIRED)
    execute_process(COMMAND "${CMAKE_OBJCOPY}" --preserve-dates --redefine-sym stderr=darter_stderr "${static_${name}}"
                            "${PROJECT_BINARY_DIR}/lib${name}.a" COMMAND_ERROR_IS_FATAL ANY)
    target_link_libraries(deps::stills INTERFACE "${PROJECT_BINARY_DIR}/lib${name}.a")
  endforeach()
  target_link_libraries(deps::stills INTERFACE "${codecs}/lib/libjpeg.a" -l:libwebpdemux.a -l:libwebp.a
                        -l:libdeflate.a -l:libzstd.a -l:liblzma.a z m)
  target_compile_definitions(deps::stills INTERFACE DARTER_PORTABLE)
  target_include_directories(deps::ffmpeg INTERFACE "${codecs}/include")
  target_include_directories(deps::stills INTERFACE "${codecs}/include")
  target_link_libraries(deps::http INTERFACE -l:libhttp_parser.a z)
  target_link_libraries(deps::yaml INTERFACE -l:libyaml.a)
else()
  find_package(PkgConfig REQUIRED)
  list(TRANSFORM ffmpeg_libraries PREPEND lib)
  pkg_check_modules(FFMPEG REQUIRED IMPORTED_TARGET ${ffmpeg_libraries} "libavutil>=57.28" openh264)
  pkg_check_modules(STILLS REQUIRED IMPORTED_TARGET libavif libheif libjpeg libpng libtiff-4 libwebpdemux libwebp)
  target_link_libraries(deps::ffmpeg INTERFACE PkgConfig::FFMPEG)
  target_link_libraries(deps::stills INTERFACE PkgConfig::STILLS)
  target_link_libraries(deps::http INTERFACE http_parser z)
  target_link_libraries(deps::yaml INTERFACE yaml)
endif()
