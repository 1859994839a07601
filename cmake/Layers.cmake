# stoker_layer(FOLDER [USES layer...] [LINKS library...] [SOURCES file...])
#
# Makes the library of src/FOLDER from the sources there, all by default.
# A layer's include path holds links to its own folder and to
# those it USES, and to nothing else, so including against the architecture fails to compile.
function(stoker_layer folder)
  cmake_parse_arguments(ARG "" "" "USES;LINKS;SOURCES" ${ARGN})
  string(REPLACE "/" "_" name "stoker_${folder}")
  if(NOT ARG_SOURCES)
    file(GLOB_RECURSE ARG_SOURCES CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/${folder}/*.cc")
  endif()
  add_library(${name} STATIC ${ARG_SOURCES})

  set_property(GLOBAL APPEND PROPERTY STOKER_LAYERS ${name})

  set(view "${PROJECT_BINARY_DIR}/layers/${name}")
  cmake_path(GET folder PARENT_PATH parent)
  file(MAKE_DIRECTORY "${view}/${parent}")
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/src/${folder}" "${view}/${folder}" SYMBOLIC)
  target_include_directories(${name} PUBLIC "${view}" "${PROJECT_SOURCE_DIR}/include")

  list(TRANSFORM ARG_USES REPLACE "/" "_")
  list(TRANSFORM ARG_USES PREPEND "stoker_")
  target_link_libraries(${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_LINKS})
endfunction()
