find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
quaver_library(storage PUBLIC quaver_io quaver_report)
target_include_directories(quaver_storage SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
# In one unit, GCC takes a source for a header, whose classes must not hold private types.
target_compile_options(quaver_storage PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
