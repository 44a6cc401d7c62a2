# The launch logic is compiled once. It links with the kernels as nvcc built them (gpu/), or as host
# C++ over the emulator.
plumbline_op_component(cuda_plans EXCEPT gpu GLUE LINKS plumbline_api)
set_target_properties(plumbline_cuda_plans PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
plumbline_list_files(cuda_plans refusals.h refusal.h "#include \"<FILE>\"")
# GCC would note, for each kernel with a TensorMap, an ABI change of 2011.
target_compile_options(plumbline_cuda_plans PUBLIC -Wno-psabi)

file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS *.cu)
list(FILTER device_sources EXCLUDE REGEX "/gpu/[^/]*$")

add_library(plumbline_cuda_emulated_kernels STATIC ${device_sources})
set_source_files_properties(${device_sources} PROPERTIES LANGUAGE CXX)
set_target_properties(plumbline_cuda_emulated_kernels PROPERTIES UNITY_BUILD ON
                      UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(plumbline_cuda_emulated_kernels PRIVATE -O1)
target_link_libraries(plumbline_cuda_emulated_kernels PUBLIC plumbline_cuda_emulator)

add_library(plumbline_cuda_emulated INTERFACE)
target_link_libraries(plumbline_cuda_emulated INTERFACE plumbline_cuda_plans
                      plumbline_cuda_emulated_kernels)

if(PLUMBLINE_CUDA)
  add_subdirectory(gpu)
endif()
