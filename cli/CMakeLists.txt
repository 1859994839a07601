find_package(CLI11 CONFIG REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

# The command sees the public headers alone.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(stoker_cli ${sources})
target_link_libraries(stoker_cli PRIVATE stoker::stoker CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
target_compile_definitions(stoker_cli PRIVATE STOKER_VERSION="${PROJECT_VERSION}")
# Nothing here is hot, and the libraries' templates take long to optimize.
target_compile_options(stoker_cli PRIVATE -O1)
set_target_properties(stoker_cli PROPERTIES OUTPUT_NAME stoker INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS stoker_cli)
