find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)
quaver_library(core PUBLIC fmt::fmt Threads::Threads PRIVATE spdlog::spdlog_header_only ${CMAKE_DL_LIBS})
# spdlog is slow to optimize under the sanitizers, and no test waits for it.
set_source_files_properties(log.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Sanitize>:-O0>)
# The codecs' loops vectorise.
set_source_files_properties(convert.cpp PROPERTIES COMPILE_OPTIONS -O3)
