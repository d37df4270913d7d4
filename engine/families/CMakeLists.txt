quaver_library(families PUBLIC quaver_models quaver_io)
