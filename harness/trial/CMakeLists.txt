plumbline_harness_folder(trial SUBFOLDERS check selftest)
