quaver_test(report quaver_report)
