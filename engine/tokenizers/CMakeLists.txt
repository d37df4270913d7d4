quaver_library(tokenizers PUBLIC quaver_core)
