find_package(CLI11 REQUIRED)

plumbline_harness_folder(cli GLUE)
target_link_libraries(plumbline_cli PRIVATE CLI11::CLI11)
set_target_properties(plumbline_cli PROPERTIES UNITY_BUILD_BATCH_SIZE 0)

add_executable(bench main/main.cpp)
# The linker keeps the first copy of a template, so optimised objects go before the glue.
target_link_libraries(bench PRIVATE plumbline_sweep plumbline_report plumbline_harness)
add_dependencies(bench cuda_modules)
