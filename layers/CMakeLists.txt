quaver_library(layers PUBLIC quaver_params)
quaver_add_subfolders()
