find_package(nlohmann_json 3.9 REQUIRED)
find_path(STB_INCLUDE_DIR stb_truetype.h PATH_SUFFIXES stb)
find_file(DARTER_FONT DejaVuSans.ttf PATHS /usr/share/fonts PATH_SUFFIXES truetype/dejavu dejavu-sans-fonts dejavu TTF
          DOC "The TrueType font of annotated pictures")
if(NOT STB_INCLUDE_DIR OR NOT DARTER_FONT)
  message(FATAL_ERROR "Drawing labels needs the packages libstb-dev and fonts-dejavu-core")
endif()

darter_module(vision USES base ref onnx plan cuda runtime LIBRARIES nlohmann_json::nlohmann_json)
if(DARTER_CUDA)
  set_property(SOURCE preprocess/preprocessor.cpp preprocess/cutter.cpp postprocess/device_masks.cpp
               PROPERTY COMPILE_DEFINITIONS DARTER_VISION_CUDA)
endif()

# ISO C++ mode would keep multiplications and additions apart.
set_property(SOURCE preprocess/cpu.cpp PROPERTY COMPILE_OPTIONS -ffp-contract=fast)
# Its loops become vector code only if they may compute both sides of a choice.
set_property(SOURCE preprocess/tables.cpp PROPERTY COMPILE_OPTIONS -O3 -fno-trapping-math)
set_property(SOURCE draw/font_file.cpp PROPERTY COMPILE_DEFINITIONS "DARTER_FONT=\"${DARTER_FONT}\"")
set_property(SOURCE draw/text.cpp PROPERTY COMPILE_OPTIONS -isystem "${STB_INCLUDE_DIR}" -Wno-unused-function)
# These run once, and the JSON parser takes four times as long to compile when optimised.
set_property(SOURCE config/config.cpp config/hub.cpp config/processor.cpp config/stored_options.cpp config/ultralytics.cpp PROPERTY COMPILE_OPTIONS -O0)
