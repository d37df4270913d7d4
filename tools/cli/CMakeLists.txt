find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(quaver ${sources})
target_link_libraries(quaver PRIVATE quaver_training quaver_smoke CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(quaver PRIVATE QUAVER_VERSION="${PROJECT_VERSION}")
# Parsing arguments and printing results gain nothing from optimisation, and their headers compile slowly.
target_compile_options(quaver PRIVATE -O0)
set_target_properties(quaver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
