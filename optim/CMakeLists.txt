quaver_library(optim PUBLIC quaver_params)
