foreach(name cheats malformed)
  add_library(${name} MODULE EXCLUDE_FROM_ALL libraries/${name}.c)
  target_link_libraries(${name} PRIVATE plumbline::plugin)
  target_compile_options(${name} PRIVATE -std=c99 -Wall -Wextra -Wpedantic -Werror)
endforeach()
add_library(empty MODULE EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/empty/empty.c)
target_link_libraries(empty PRIVATE plumbline::plugin)
add_subdirectory(${PROJECT_SOURCE_DIR}/examples/cpp_plugin example EXCLUDE_FROM_ALL)
set_target_properties(cheats malformed empty example PROPERTIES LIBRARY_OUTPUT_DIRECTORY
                                                          ${PROJECT_BINARY_DIR}/tests)

plumbline_tests(plugins LINKS plumbline_harness)
add_dependencies(plugins_tests cheats malformed empty example cpu_plugin)
target_compile_definitions(plugins_tests PRIVATE TEST_PLUGINS="${PROJECT_BINARY_DIR}/tests"
                                                 CPU_PLUGIN="$<TARGET_FILE:cpu_plugin>")
