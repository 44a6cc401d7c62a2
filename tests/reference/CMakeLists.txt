plumbline_tests(reference LINKS plumbline_harness ${RAPIDCHECK_LIBRARY})
