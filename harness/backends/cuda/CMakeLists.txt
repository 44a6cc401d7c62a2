add_library(plumbline_cuda_backend STATIC cuda_backend.cpp)
target_link_libraries(plumbline_cuda_backend PUBLIC plumbline_cuda_plans)
target_compile_options(plumbline_cuda_backend PRIVATE -O0)

add_library(plumbline_cuda_emulated STATIC emulated_gemm.cpp emulated_runtime.cpp)
target_link_libraries(plumbline_cuda_emulated PUBLIC plumbline_cuda_backend plumbline_emulator)
# As objects, since the kernels that call them come later on the linker's line.
target_link_libraries(plumbline_cuda_emulated INTERFACE $<TARGET_OBJECTS:plumbline_cudart>)

function(plumbline_cuda_module target file source)
  add_library(${target} MODULE ${source})
  target_link_libraries(${target} PRIVATE plumbline_cuda_backend ${ARGN})
  target_compile_options(${target} PRIVATE -O0)
  # The static CUDA runtime must not meet the one that PyTorch or a plugin brings.
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${file}
                        INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${target} LIBRARY DESTINATION lib/plumbline)
  add_dependencies(cuda_modules ${target})
endfunction()

plumbline_cuda_module(cuda_emulated_module cuda-emulated emulated_module.cpp plumbline_cuda_emulated)
if(PLUMBLINE_CUDA)
  plumbline_cuda_module(cuda_module cuda gpu_module.cpp plumbline_cuda_gpu)
endif()

add_executable(ptx-check EXCLUDE_FROM_ALL ptx_check.cpp ../cuda_loader.cpp ../module_path.cpp
               ${PROJECT_SOURCE_DIR}/harness/base/input_error.cpp)
target_link_libraries(ptx-check PRIVATE plumbline_api fmt::fmt ${CMAKE_DL_LIBS})
target_compile_options(ptx-check PRIVATE -O0)
add_dependencies(ptx-check cuda_modules)
