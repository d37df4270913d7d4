quaver_library(layers PUBLIC quaver_fp8)
add_subdirectory(models)
