quaver_test(core)
