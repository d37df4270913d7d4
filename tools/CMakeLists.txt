quaver_add_subfolders()
