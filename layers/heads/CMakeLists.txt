quaver_library(heads PUBLIC quaver_layers)
