find_package(nlohmann_json REQUIRED)
quaver_library(data PUBLIC quaver_config quaver_io PRIVATE nlohmann_json::nlohmann_json)
