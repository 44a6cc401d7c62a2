find_package(benchmark REQUIRED)
find_package(Boost REQUIRED)
find_package(SQLite3 REQUIRED)

# Looked up at every build, and in a file of its own, so that a new commit recompiles one line.
set(commit_source ${CMAKE_CURRENT_BINARY_DIR}/source_commit.cpp)
add_custom_target(plumbline_source_commit
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUTPUT=${commit_source}
          -P ${PROJECT_SOURCE_DIR}/cmake/SourceCommit.cmake
  BYPRODUCTS ${commit_source} VERBATIM)
set_source_files_properties(${commit_source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# history/ shares the batch, and so the cost of its JSON.
plumbline_harness_folder(sweep SUBFOLDERS ../history)
target_compile_options(plumbline_sweep PRIVATE -O1)
target_sources(plumbline_sweep PRIVATE ${commit_source})
target_compile_definitions(plumbline_sweep PRIVATE PLUMBLINE_VERSION="${PROJECT_VERSION}")
target_link_libraries(plumbline_sweep PRIVATE
  benchmark::benchmark Boost::headers nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX SQLite::SQLite3)
# One batch: nlohmann/json's templates are most of the cost, and would be paid again in a second.
set_target_properties(plumbline_sweep PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
