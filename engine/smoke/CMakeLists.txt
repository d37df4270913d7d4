quaver_library(smoke PUBLIC quaver_layers quaver_devices)
