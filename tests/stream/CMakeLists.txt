darter_test(stream USES stream)
target_link_libraries(test_stream PRIVATE deps::ffmpeg)
