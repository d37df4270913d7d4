quaver_test(optim quaver_optim quaver_devices)
