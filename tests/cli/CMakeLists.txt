quaver_test(cli quaver_storage)
add_dependencies(test_cli quaver)
