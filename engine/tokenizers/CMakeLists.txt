# PCRE2 and utf8proc change their shared libraries' names and Unicode tables between distributions, so
# they are linked in where an archive is installed.
find_library(PCRE2_LIBRARY NAMES libpcre2-8.a pcre2-8 REQUIRED)
find_library(UTF8PROC_LIBRARY NAMES libutf8proc.a utf8proc REQUIRED)
find_library(SENTENCEPIECE_LIBRARY NAMES libsentencepiece.a sentencepiece REQUIRED)
quaver_library(tokenizers
  PUBLIC quaver_core
  PRIVATE quaver_io ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY} ${SENTENCEPIECE_LIBRARY})
