# Kernels and launch logic are compiled once, for the GPU (gpu/) and for the emulator alike.
plumbline_op_component(cuda_plans EXCEPT gpu GLUE LINKS plumbline_api)
set_target_properties(plumbline_cuda_plans PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
plumbline_list_files(cuda_plans refusals.h refusal.h "#include \"<FILE>\"")
# GCC would note, for each kernel with a TensorMap, an ABI change of 2011.
target_compile_options(plumbline_cuda_plans PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-Wno-psabi>)

# Tensor-core kernels take long to compile, and go alone: *_mma.cu, and *_wgmma.cu for Hopper only.
# The others take less than nvcc does to start, so they go in batches.
file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS *.cu)
set(hopper_sources ${device_sources})
set(sources ${device_sources})
list(FILTER hopper_sources INCLUDE REGEX "_wgmma\\.cu$")
list(FILTER sources INCLUDE REGEX "_mma\\.cu$")
list(REMOVE_ITEM device_sources ${hopper_sources} ${sources})
while(device_sources)
  list(SUBLIST device_sources 0 9 batch)
  list(REMOVE_ITEM device_sources ${batch})
  # With no generated file, the command is the same in every build folder, and ccache serves all.
  list(POP_BACK batch last)
  list(TRANSFORM batch PREPEND --pre-include=)
  set_source_files_properties(${last} PROPERTIES COMPILE_OPTIONS "${batch}")
  list(APPEND sources ${last})
endwhile()

add_library(plumbline_cuda_kernels STATIC ${sources})
add_library(plumbline_cuda_hopper_kernels STATIC ${hopper_sources})
set_target_properties(plumbline_cuda_hopper_kernels PROPERTIES CUDA_ARCHITECTURES 90a)
foreach(target plumbline_cuda_kernels plumbline_cuda_hopper_kernels)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  # Lines of source are kept in the PTX alone, which nearly halves the modules.
  target_compile_options(${target} PRIVATE -Xptxas=--warn-on-spills,--suppress-debug-info)
  target_link_libraries(plumbline_cuda_plans PUBLIC ${target})
endforeach()

if(PLUMBLINE_CUDA)
  add_subdirectory(gpu)
endif()
