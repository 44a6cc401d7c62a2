plumbline_tests(cpu SUBFOLDERS * LINKS plumbline_harness)
# Generic 512-bit vectors: too slow unoptimised, and their calling convention is of no concern.
set_source_files_properties(software_targets.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                            COMPILE_OPTIONS "-Og;-fno-inline;-Wno-psabi")
