# Our kernels as plugins, which a later build can take as its --baseline. ggml/ is a project of its
# own, built against the user's ggml.
function(plumbline_baseline name)
  add_library(${name}_plugin MODULE ${name}_plugin.cpp)
  target_link_libraries(${name}_plugin PRIVATE plumbline_harness ${ARGN})
  target_link_options(${name}_plugin PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic
                      LINKER:--as-needed)
  set_target_properties(${name}_plugin PROPERTIES PREFIX "" OUTPUT_NAME ${name}-plugin
                        INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${name}_plugin LIBRARY DESTINATION lib/plumbline)
endfunction()

plumbline_baseline(cpu)
if(PLUMBLINE_CUDA)
  plumbline_baseline(cuda plumbline_cuda_backend plumbline_cuda_gpu)
endif()
