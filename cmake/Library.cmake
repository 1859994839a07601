# libstoker: every layer in one shared library, which is all that the command, the examples and other projects see.
get_property(layers GLOBAL PROPERTY STOKER_LAYERS)
list(TRANSFORM layers REPLACE "(.+)" "$<TARGET_OBJECTS:\\1>" OUTPUT_VARIABLE objects)
add_library(stoker SHARED ${objects})
add_library(stoker::stoker ALIAS stoker)
target_link_libraries(stoker PRIVATE ${layers})
target_include_directories(stoker PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(stoker PUBLIC cxx_std_20)
# Calls within the library need no lookup, which shortens the start of every program.
target_link_options(stoker PRIVATE LINKER:-Bsymbolic-functions)
list(TRANSFORM CMAKE_PREFIX_PATH APPEND /lib OUTPUT_VARIABLE library_folders)
set_target_properties(stoker PROPERTIES LINKER_LANGUAGE CXX BUILD_RPATH "${library_folders}" INSTALL_RPATH "$ORIGIN" SOVERSION 0)

# The installed folder carries its shared libraries, apart from the C library and NVIDIA's, and can be moved.
install(TARGETS stoker EXPORT stoker RUNTIME_DEPENDENCY_SET libraries LIBRARY DESTINATION lib NAMELINK_SKIP)
install(RUNTIME_DEPENDENCY_SET libraries DESTINATION lib PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread)\\.so")
if(SKBUILD)
  return()
endif()

install(TARGETS stoker LIBRARY DESTINATION lib NAMELINK_ONLY)
install(DIRECTORY include/ DESTINATION include)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(stokerConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT stoker NAMESPACE stoker:: FILE stokerConfig.cmake DESTINATION lib/cmake/stoker)
install(FILES "${PROJECT_BINARY_DIR}/stokerConfigVersion.cmake" DESTINATION lib/cmake/stoker)
