quaver_test(packing quaver_training)
