quaver_library(params PUBLIC quaver_fp8)
