find_package(Protobuf CONFIG REQUIRED)
find_package(Snappy REQUIRED)
find_package(Crc32c REQUIRED)
find_package(flatbuffers CONFIG REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)

stoker_layer(formats USES base LINKS protobuf::libprotobuf Snappy::snappy Crc32c::crc32c flatbuffers::flatbuffers ${ZIP_LIBRARY})
protobuf_generate(TARGET stoker_formats PROTOS example.proto tensorflow.proto)
target_include_directories(stoker_formats SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
add_custom_command(OUTPUT schema_generated.h DEPENDS tflite/schema.fbs
                   COMMAND flatbuffers::flatc --cpp "${CMAKE_CURRENT_SOURCE_DIR}/tflite/schema.fbs")
target_sources(stoker_formats PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/schema_generated.h")
