add_subdirectory(backends/libraries)
if(TARGET nccl_module)
  add_subdirectory(ranks/mock_nccl)
endif()

file(GLOB sources CONFIGURE_DEPENDS */*.cpp ops/*/*.cpp states/*/*.cpp)
plumbline_tests(harness LINKS plumbline_harness ${RAPIDCHECK_LIBRARY})
target_sources(harness_tests PRIVATE ${sources})
add_dependencies(harness_tests cheats malformed empty example cpu_plugin)
target_compile_definitions(harness_tests PRIVATE TEST_PLUGINS="${PROJECT_BINARY_DIR}/tests"
                                                 CPU_PLUGIN="$<TARGET_FILE:cpu_plugin>")

add_dependencies(tests bench)
if(PLUMBLINE_SANITIZE)
  add_test(NAME CheckCpu COMMAND bench check --suite all --shard 1/35 --backend cpu --threads 2)
else()
  add_test(NAME CheckCpu COMMAND bench check --suite all --backend cpu --threads 2)
  add_test(NAME Selftest COMMAND bench selftest)
endif()
