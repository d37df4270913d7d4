quaver_test(tuning quaver_training)
