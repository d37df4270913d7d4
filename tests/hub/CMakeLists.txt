quaver_test(hub quaver_training)
