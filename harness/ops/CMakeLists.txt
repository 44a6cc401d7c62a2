plumbline_harness_folder(ops SUBFOLDERS * ../formats ../formats/*)
