quaver_test(io quaver_io)
