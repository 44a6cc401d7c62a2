plumbline_tests(cuda SUBFOLDERS * LINKS plumbline_harness plumbline_cuda_backend plumbline_cuda_emulated)
add_dependencies(cuda_tests cuda_emulated_module)

add_dependencies(tests bench)

foreach(backend cuda cublaslt cublaslt-expanded)
  foreach(dump llama-6x2/fp32 llama-6x2/bf16 llama-d64/bf16)
    cmake_path(GET dump PARENT_PATH model)
    add_test(NAME EmulatedVerify/${backend}/${dump}
             COMMAND bench verify --backend ${backend}-emulated --model ${model} --dump ${dump}.h5
             WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/data/fixtures)
  endforeach()
endforeach()

# Hiding the devices makes this hold on a machine with a GPU too.
add_test(NAME CudaWithoutAGpu
         COMMAND sh -c "\"$0\" --suite rope --backend cuda; echo exit $?" $<TARGET_FILE:bench>)
set_tests_properties(CudaWithoutAGpu PROPERTIES ENVIRONMENT CUDA_VISIBLE_DEVICES=-1
                     PASS_REGULAR_EXPRESSION "no GPU can be used: .*NVIDIA driver.*exit 2")

# The sanitizers slow the emulator sixfold, and cuda_tests takes every kernel through them.
if(NOT PLUMBLINE_SANITIZE)
  # A share of the cases; the nightly workflow takes all. A prime step meets every dtype and probe.
  add_test(NAME EmulatedCheck/cuda
           COMMAND bench check --suite all --shard 1/13 --backend cuda-emulated --threads 1)
  # These differ from `cuda` in the forward attention alone.
  foreach(backend cublaslt cublaslt-expanded)
    add_test(NAME EmulatedCheck/${backend}
             COMMAND bench check --suite all --filter "^(decoder|flash|gqa|kv)" --shard 1/11
                     --backend ${backend}-emulated --threads 1)
  endforeach()
  add_test(NAME Bundle COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_bundle.sh ${PROJECT_SOURCE_DIR}
                               ${PROJECT_BINARY_DIR})
  add_dependencies(tests ptx-check)
endif()

if(NOT PLUMBLINE_CUDA)
  return()
endif()

add_subdirectory(gpu/cublaslt)
add_subdirectory(gpu/mock)

find_program(CUOBJDUMP cuobjdump HINTS ${CUDAToolkit_BIN_DIR} ${cuda_tools}/nvidia/cu13/bin)
add_test(NAME CudaMachineCode COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/check_sass.py ${CUOBJDUMP}
                                      $<TARGET_FILE:cuda_module>)
set_tests_properties(CudaMachineCode PROPERTIES DISABLED $<NOT:$<BOOL:${CUOBJDUMP}>>)
add_dependencies(tests cuda_module)
