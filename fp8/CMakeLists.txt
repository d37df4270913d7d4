quaver_library(fp8 PUBLIC quaver_kernels)
