quaver_test(data quaver_data)
