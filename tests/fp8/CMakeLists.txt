quaver_test(fp8 quaver_fp8 quaver_devices)
