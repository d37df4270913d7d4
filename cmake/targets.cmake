# quaver_one_unit(TARGET)
# Most of a file's compile time goes into the same headers as its neighbours', so they compile as one unit.
# TARGET_files is left out of the build: it gives clang-tidy and editors a compile command for each file.
function(quaver_one_unit target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  add_library(${target}_files OBJECT EXCLUDE_FROM_ALL $<FILTER:$<TARGET_PROPERTY:${target},SOURCES>,EXCLUDE,/Unity/>)
  foreach(property INCLUDE_DIRECTORIES COMPILE_DEFINITIONS COMPILE_OPTIONS)
    set_property(TARGET ${target}_files PROPERTY ${property} $<TARGET_PROPERTY:${target},${property}>)
  endforeach()
  target_link_libraries(${target}_files PRIVATE $<TARGET_PROPERTY:${target},LINK_LIBRARIES>)
  set_target_properties(${target}_files PROPERTIES UNITY_BUILD OFF)
endfunction()

# quaver_library(NAME [PUBLIC libs...] [PRIVATE libs...])
# The static library quaver_NAME, from every source file of the calling folder.
function(quaver_library name)
  cmake_parse_arguments(ARG "" "" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cpp *.cu)
  add_library(quaver_${name} STATIC ${sources})
  target_include_directories(quaver_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(quaver_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  if(QUAVER_UNITY AND NOT name STREQUAL "cuda")
    quaver_one_unit(quaver_${name})
  endif()
  # The parsers are all in engine/. Elsewhere the fuzzers' counters would only slow the tests down.
  if(CMAKE_CURRENT_SOURCE_DIR STREQUAL "${PROJECT_SOURCE_DIR}/engine/${name}")
    set_property(GLOBAL APPEND PROPERTY QUAVER_ENGINE_LIBRARIES quaver_${name})
    target_compile_options(quaver_${name} PRIVATE $<$<CONFIG:Sanitize>:-fsanitize=fuzzer-no-link>)
  endif()
  # Optimizing instrumented code nearly doubles its build time, which only the arithmetic repays. The
  # checks make even operator[] too large to inline by default, and the linker may then pick an unoptimized copy.
  if(name MATCHES "^(core|cpu)$")
    target_compile_options(quaver_${name} PRIVATE "$<$<CONFIG:Sanitize>:-O1;SHELL:-mllvm -inline-threshold=1000>")
  endif()
endfunction()

# quaver_module(NAME SOURCE)
# The module quaver_NAME, which core/module.h loads on first use. Like the libraries that it calls, it has no sanitizers.
function(quaver_module name source)
  add_library(quaver_${name} MODULE ${source})
  target_include_directories(quaver_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(quaver_${name} PRIVATE $<$<CONFIG:Sanitize>:-fno-sanitize=all>)
  set_target_properties(quaver_${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/quaver UNITY_BUILD OFF)
  install(TARGETS quaver_${name} DESTINATION lib/quaver)
endfunction()

# quaver_test(NAME libs...)
# The GoogleTest program test_NAME, from every source file of the calling folder.
function(quaver_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(test_${name} ${sources})
  # Most of a test file's compile time goes into GoogleTest's headers, so the folder is one unit.
  set_target_properties(test_${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  # Left out of the build: it gives clang-tidy and editors a compile command for each file.
  add_library(test_${name}_files OBJECT EXCLUDE_FROM_ALL ${sources})
  foreach(target test_${name} test_${name}_files)
    target_link_libraries(${target} PRIVATE quaver_test_support GTest::gmock GTest::gtest_main ${ARGN})
    target_compile_options(${target} PRIVATE -O0)
  endforeach()
  gtest_discover_tests(test_${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()

# Adds every subfolder of the calling folder that has a CMakeLists.txt.
function(quaver_add_subfolders)
  file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()
