# Language level, warnings and code generation for every target.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Only the CPU kernels gain from -O3; they ask for it themselves.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

# Ops are aggregates whose optional members are left out on purpose. Contraction is off because a
# fused multiply-add rounds once, and the CPU must round where the formulas say.
set(host_flags -Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 reports overlapping copies inside std::string that cannot happen.
  list(APPEND host_flags -Wno-restrict)
  if(CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
    # GCC 13 takes any returned reference for one to a temporary argument, and misjudges inlined inserts.
    list(APPEND host_flags -Wno-dangling-reference -Wno-array-bounds)
  endif()
endif()
if(QUAVER_WERROR)
  list(APPEND host_flags -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${host_flags}>")

# The build type Sanitize runs everything under AddressSanitizer and UndefinedBehaviorSanitizer. It needs
# Clang, whose libFuzzer also makes programs of tests/fuzz.
if(CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_options(${sanitizers} -gline-tables-only -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(${sanitizers} -fuse-ld=lld)
  # Most of the time goes into instrumenting the same templates again, so each folder is compiled as one unit.
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
endif()
