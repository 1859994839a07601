find_package(Crc32c REQUIRED)

foreach(reader IN ITEMS checkpoint graph_def npy stoker_file tflite)
  add_executable(fuzz_${reader} ${reader}.cc harness.cc)
  target_link_libraries(fuzz_${reader} PRIVATE stoker_runtime Crc32c::crc32c)
  # Other builds cannot link them, and have them for the linter alone.
  set_target_properties(fuzz_${reader} PROPERTIES EXCLUDE_FROM_ALL ON)
  target_link_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer)
endforeach()
