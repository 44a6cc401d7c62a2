plumbline_component(verify SUBFOLDERS check diagnosis selftest walk LINKS plumbline_models plumbline_ranks)
