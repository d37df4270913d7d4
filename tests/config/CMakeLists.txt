quaver_test(config quaver_config quaver_io)
