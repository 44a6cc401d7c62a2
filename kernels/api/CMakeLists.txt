plumbline_component(api SUBFOLDERS formats)
# The decoders' loops take SIMD, and their values must not depend on whether the host has an FMA.
target_compile_options(plumbline_api PRIVATE $<$<NOT:$<BOOL:${PLUMBLINE_SANITIZE}>>:-O3> -ffp-contract=off)

# All that a plugin needs: <plumbline_plugin.h>.
add_library(plumbline_plugin INTERFACE)
add_library(plumbline::plugin ALIAS plumbline_plugin)
target_include_directories(plumbline_plugin INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
