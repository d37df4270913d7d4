find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(quaver ${sources})
target_link_libraries(quaver PRIVATE quaver_training quaver_smoke CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(quaver PRIVATE QUAVER_VERSION="${PROJECT_VERSION}")
# These sources gain nothing from optimisation, but need it: the linker sees them first, and gives the whole
# program their copies of std::string and the other templates.
if(QUAVER_UNITY)
  quaver_one_unit(quaver)
endif()
set_target_properties(quaver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
