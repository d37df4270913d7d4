find_package(nlohmann_json REQUIRED)
quaver_library(io PUBLIC quaver_core nlohmann_json::nlohmann_json)
