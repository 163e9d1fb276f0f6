darter_module(media USES base plan cuda LIBRARIES deps::ffmpeg deps::stills ${CMAKE_DL_LIBS})
if(DARTER_CUDA)
  set_property(SOURCE jpeg/device_decoder.cpp PROPERTY COMPILE_DEFINITIONS DARTER_MEDIA_CUDA)
endif()
