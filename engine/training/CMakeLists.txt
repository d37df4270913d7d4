quaver_library(training PUBLIC quaver_models quaver_devices quaver_distributed quaver_optim quaver_config quaver_data
               quaver_storage quaver_tokenizers)
