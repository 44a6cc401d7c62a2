plumbline_tests(bench LINKS plumbline_harness)
