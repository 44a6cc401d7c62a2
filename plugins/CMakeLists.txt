# Our CPU kernels as a plugin, which a later build can take as its --baseline. ggml/ is a project of
# its own, built against the user's ggml.
add_library(cpu_plugin MODULE cpu_plugin.cpp)
target_link_libraries(cpu_plugin PRIVATE plumbline_harness)
target_link_options(cpu_plugin PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic LINKER:--as-needed)
set_target_properties(cpu_plugin PROPERTIES PREFIX "" OUTPUT_NAME cpu-plugin)
