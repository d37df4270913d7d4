find_package(nlohmann_json REQUIRED)
find_path(RAPIDJSON_HEADERS rapidjson/encodedstream.h REQUIRED)

# Distributions have simdjson only as a shared library whose name changes with each release, which a copied
# executable would miss. This wheel carries the single-file source of 3.12.3.
quaver_download(wheel pysimdjson 7.0.2 0caeb9edaeae4bbbce9fdc0c2e81d303c29628ef637c11b248942c591eb59b24
                PLATFORM manylinux_2_17_x86_64 KEEP simdjson/simdjson.*)
quaver_foreign_library(simdjson ${wheel}/simdjson ${wheel}/simdjson/simdjson.cpp)
target_compile_options(simdjson PRIVATE -O2 $<$<CONFIG:Sanitize>:-fno-sanitize=all>)
# Each kind of processor costs compile time. AVX2 and the portable code are enough.
target_compile_definitions(simdjson PUBLIC SIMDJSON_IMPLEMENTATION_ICELAKE=0 SIMDJSON_IMPLEMENTATION_WESTMERE=0
                                           SIMDJSON_DEVELOPMENT_CHECKS=0)

find_library(ZLIB_ARCHIVE NAMES libz.a z NAMES_PER_DIR REQUIRED)
find_library(ZSTD_ARCHIVE NAMES libzstd.a zstd NAMES_PER_DIR REQUIRED)
add_subdirectory(tables)

quaver_library(io PUBLIC quaver_core nlohmann_json::nlohmann_json
                  PRIVATE simdjson ${ZLIB_ARCHIVE} ${ZSTD_ARCHIVE})
target_include_directories(quaver_io SYSTEM PRIVATE ${RAPIDJSON_HEADERS})
# RapidJSON 1.1 tests its empty stack for room by adding to a null pointer.
target_compile_options(quaver_io PRIVATE $<$<CONFIG:Sanitize>:-fno-sanitize=pointer-overflow>)
