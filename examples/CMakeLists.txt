# Builds as a part of Stoker, or on its own against an installed one:
#   cmake -S examples -B /tmp/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build /tmp/examples
cmake_minimum_required(VERSION 3.20)
project(stoker_examples LANGUAGES CXX)
if(NOT TARGET stoker::stoker)
  find_package(stoker REQUIRED)
endif()

add_executable(digits_demo digits/demo.cc)
add_executable(build_and_save build_and_save.cc)
add_executable(own_pass own_pass.cc)
add_executable(custom_op custom_op.cc)
foreach(example IN ITEMS digits_demo build_and_save own_pass custom_op)
  target_link_libraries(${example} PRIVATE stoker::stoker)
endforeach()
