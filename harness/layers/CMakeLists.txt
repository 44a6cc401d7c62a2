plumbline_harness_folder(layers GLUE SUBFOLDERS *)
