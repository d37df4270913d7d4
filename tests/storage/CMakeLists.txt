quaver_test(storage quaver_storage)
