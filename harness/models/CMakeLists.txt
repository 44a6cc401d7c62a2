plumbline_harness_folder(models GLUE)
