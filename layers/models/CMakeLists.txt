quaver_library(models PUBLIC quaver_heads)
