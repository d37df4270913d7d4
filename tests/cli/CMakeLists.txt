quaver_test(cli quaver_storage quaver_devices)
add_dependencies(test_cli quaver)
