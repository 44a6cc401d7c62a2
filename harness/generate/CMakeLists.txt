find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

plumbline_harness_folder(generate GLUE)
target_include_directories(plumbline_generate SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
# The hot loops: over the vocabulary for each token, and over all weights.
set_source_files_properties(cache_cost.cpp digest.cpp sampling.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O2)
