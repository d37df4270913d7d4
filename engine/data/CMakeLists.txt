find_package(nlohmann_json REQUIRED)
quaver_library(data PUBLIC quaver_config quaver_io PRIVATE nlohmann_json::nlohmann_json)
file(GLOB tasks CONFIGURE_DEPENDS tasks/*.cpp)
target_sources(quaver_data PRIVATE ${tasks})
