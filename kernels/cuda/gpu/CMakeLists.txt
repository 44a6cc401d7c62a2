# Tensor-core kernels take long to compile, and go alone: *_mma.cu, and *_wgmma.cu for Hopper only.
# The others take less than nvcc does to start, so they go in batches.
set(hopper_sources ${device_sources})
set(sources ${device_sources})
list(FILTER hopper_sources INCLUDE REGEX "_wgmma\\.cu$")
list(FILTER sources INCLUDE REGEX "_mma\\.cu$")
list(REMOVE_ITEM device_sources ${hopper_sources} ${sources})
while(device_sources)
  list(SUBLIST device_sources 0 9 batch)
  list(REMOVE_ITEM device_sources ${batch})
  list(TRANSFORM batch REPLACE "^.*/(kernels/cuda/.+)" "#include \"\\1\"\n")
  list(LENGTH sources number)
  file(GENERATE OUTPUT batch_${number}.cu CONTENT "$<JOIN:${batch},>")
  list(APPEND sources ${CMAKE_CURRENT_BINARY_DIR}/batch_${number}.cu)
endwhile()

add_library(plumbline_cuda_kernels STATIC ${sources} timing_kernels.cu)
add_library(plumbline_cuda_hopper_kernels STATIC ${hopper_sources})
# sm_80 keeps its PTX, from which the driver compiles for GPUs later than Hopper.
set_target_properties(plumbline_cuda_kernels PROPERTIES CUDA_ARCHITECTURES "80;90a-real")
set_target_properties(plumbline_cuda_hopper_kernels PROPERTIES CUDA_ARCHITECTURES "90a-real")
foreach(target plumbline_cuda_kernels plumbline_cuda_hopper_kernels)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(${target} PRIVATE -Xptxas=--warn-on-spills)
endforeach()

plumbline_component(cuda_gpu GLUE LINKS plumbline_cuda_plans plumbline_cuda_kernels
                    plumbline_cuda_hopper_kernels CUDA::cudart_static CUDA::cublasLt)
