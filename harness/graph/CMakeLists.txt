plumbline_harness_folder(graph GLUE)
