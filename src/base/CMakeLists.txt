find_package(fmt REQUIRED)
find_package(hwy CONFIG REQUIRED)
stoker_layer(base LINKS hwy::hwy Threads::Threads)
target_link_libraries(stoker_base PUBLIC fmt::fmt)
# Every weight passes through these loops.
set_source_files_properties(convert.cc strided.cc PROPERTIES COMPILE_OPTIONS -O3)
