plumbline_harness_folder(states GLUE SUBFOLDERS *)
