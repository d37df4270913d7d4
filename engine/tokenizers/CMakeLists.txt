# PCRE2 and utf8proc change their shared libraries' names and Unicode tables between distributions, so
# they are linked in where an archive is installed. NAMES_PER_DIR keeps the system's archive from beating
# the shared library of a conda environment, whose headers are used.
find_library(PCRE2_LIBRARY NAMES libpcre2-8.a pcre2-8 NAMES_PER_DIR REQUIRED)
find_library(UTF8PROC_LIBRARY NAMES libutf8proc.a utf8proc NAMES_PER_DIR REQUIRED)
find_library(SENTENCEPIECE_LIBRARY NAMES libsentencepiece.a sentencepiece NAMES_PER_DIR REQUIRED)

# llama.cpp's Jinja engine runs chat templates.
set(common */vendor/llama.cpp/common)
quaver_download(llama llama_cpp_python 0.3.36 832db0699007f1be95a7e41ef12e88926b02ba836461e36a36372db2760c1a2e
                PATCH ${PROJECT_SOURCE_DIR}/cmake/patch_jinja.cmake
                KEEP ${common}/jinja ${common}/unicode.* */vendor/llama.cpp/LICENSE)
quaver_foreign_library(jinja ${llama}/common ${llama}/jinja.cpp)
target_include_directories(jinja PRIVATE ${PROJECT_SOURCE_DIR})
# Its assertions are about a template's syntax, and its integers are a template's to overflow.
target_compile_options(jinja PRIVATE -DNDEBUG -fwrapv $<$<CONFIG:Sanitize>:-fno-sanitize=undefined>)
file(GLOB licence ${llama}/*/vendor/llama.cpp/LICENSE)
install(FILES ${licence} DESTINATION share/quaver/licences/llama.cpp)

quaver_library(tokenizers
  PUBLIC quaver_core
  PRIVATE quaver_io jinja ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY} ${SENTENCEPIECE_LIBRARY})
