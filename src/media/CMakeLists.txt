darter_module(media USES base LIBRARIES deps::ffmpeg deps::stills ${CMAKE_DL_LIBS})
