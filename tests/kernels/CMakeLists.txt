quaver_test(kernels quaver_devices)
