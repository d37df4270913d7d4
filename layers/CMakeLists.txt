quaver_library(layers PUBLIC quaver_fp8)
quaver_add_subfolders()
