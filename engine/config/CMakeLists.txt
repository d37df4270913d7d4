# yaml-cpp's shared library changes its name with each release, so it is linked statically.
find_library(YAML_CPP_ARCHIVE libyaml-cpp.a REQUIRED)
find_path(YAML_CPP_HEADERS yaml-cpp/parser.h REQUIRED)
quaver_library(config PUBLIC quaver_core quaver_hub quaver_models quaver_tokenizers PRIVATE quaver_io ${YAML_CPP_ARCHIVE})
target_include_directories(quaver_config SYSTEM PRIVATE ${YAML_CPP_HEADERS})
target_compile_definitions(quaver_config PRIVATE YAML_CPP_STATIC_DEFINE)
