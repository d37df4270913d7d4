quaver_library(io PUBLIC quaver_core)
