quaver_library(smoke PUBLIC quaver_models quaver_devices)
