# cmake -DROOT=tree -DFOLDER=folder -DUSES=module,module -P CheckIncludes.cmake
#
# Fails if a source below FOLDER includes a header of any other module of ROOT/src than its own and those.
cmake_minimum_required(VERSION 3.22)

file(GLOB forbidden RELATIVE "${ROOT}/src" "${ROOT}/src/*")
get_filename_component(own "${FOLDER}" NAME)
string(REPLACE , ";" allowed "${own},${USES}")
list(REMOVE_ITEM forbidden ${allowed})
list(JOIN forbidden | pattern)

file(GLOB_RECURSE files "${FOLDER}/*.cpp" "${FOLDER}/*.h" "${FOLDER}/*.cu" "${FOLDER}/*.cuh")
foreach(file ${files})
  # A path that climbs out of its folder could reach any module.
  file(STRINGS "${file}" wrong REGEX "^[ \t]*#[ \t]*include[ \t]*[\"<]((${pattern})/|[^\">]*\\.\\./)")
  foreach(line ${wrong})
    message(SEND_ERROR "${file}: ${line} breaks the layering: ${own} may use only ${USES}")
  endforeach()
endforeach()
