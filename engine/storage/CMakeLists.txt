find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
quaver_library(storage PUBLIC quaver_io quaver_report)
target_include_directories(quaver_storage SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
