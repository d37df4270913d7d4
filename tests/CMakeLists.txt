find_package(GTest REQUIRED)
include(GoogleTest)
quaver_add_subfolders()
