# The CPU plugin, slowed by a known share, for tests/gate/calibrate.
foreach(percent 0 5)
  add_library(slowed_${percent} MODULE EXCLUDE_FROM_ALL slowed.c)
  target_link_libraries(slowed_${percent} PRIVATE plumbline::plugin ${CMAKE_DL_LIBS})
  target_compile_definitions(slowed_${percent} PRIVATE PERCENT=${percent}
                                                       INNER="$<TARGET_FILE:cpu_plugin>")
  set_target_properties(slowed_${percent} PROPERTIES LIBRARY_OUTPUT_DIRECTORY
                                                     ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(slowed_${percent} cpu_plugin)
endforeach()
add_custom_target(calibration DEPENDS bench slowed_0 slowed_5)

# The ratios of reports/kv-cache.md.
add_executable(cache_speed EXCLUDE_FROM_ALL cache_speed.cpp)
target_link_libraries(cache_speed PRIVATE plumbline_harness)
set_target_properties(cache_speed PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
