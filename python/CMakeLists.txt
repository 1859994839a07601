find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
file(GLOB nanobind_folders $ENV{CONDA_PREFIX}/lib/python3*/site-packages/nanobind/cmake)
find_package(nanobind CONFIG REQUIRED HINTS ${nanobind_folders})

# Like the command, the bindings see the public headers alone.
file(GLOB sources CONFIGURE_DEPENDS native/*.cc)
nanobind_add_module(stoker_python STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS NB_DOMAIN stoker ${sources})
target_link_libraries(stoker_python PRIVATE stoker::stoker)
target_compile_definitions(stoker_python PRIVATE STOKER_VERSION="${PROJECT_VERSION}")
set(package "${PROJECT_BINARY_DIR}/python/stoker")
set_target_properties(stoker_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY "${package}")
# Debian keeps a part of Python's headers where this compiler does not look.
set_property(TARGET stoker_python APPEND PROPERTY COMPILE_OPTIONS -idirafter/usr/include)
get_directory_property(targets BUILDSYSTEM_TARGETS)
list(FILTER targets INCLUDE REGEX "^nanobind")
target_compile_options(${targets} PRIVATE -idirafter/usr/include -w)

if(SKBUILD)
  install(TARGETS stoker_python LIBRARY DESTINATION .)
  set(run "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND \"${Python_EXECUTABLE}\"")
  set(scripts "${CMAKE_CURRENT_SOURCE_DIR}/packaging")
  install(CODE "${run} \"${scripts}/licenses.py\" \"\${CMAKE_INSTALL_PREFIX}\" \"$ENV{CONDA_PREFIX}\")")
  install(CODE "${run} \"${scripts}/seclude.py\" \"\${CMAKE_INSTALL_PREFIX}\" \"${CMAKE_NM}\" \"${CMAKE_STRIP}\")")
  return()
endif()

# With build/python on its path, Python imports the package as it is in the checkout.
file(GLOB modules CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/stoker" stoker/*.py)
file(MAKE_DIRECTORY "${package}")
foreach(module IN LISTS modules)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/stoker/${module}" "${package}/${module}" SYMBOLIC)
endforeach()
