plumbline_harness_folder(models GLUE SUBFOLDERS *)
target_link_libraries(plumbline_models PRIVATE nlohmann_json::nlohmann_json)
# The hot loops: over the vocabulary for each token.
file(GLOB hot CONFIGURE_DEPENDS */*_logits.cpp)
set_source_files_properties(${hot} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O2)
