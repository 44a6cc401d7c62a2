plumbline_tests(cute LINKS plumbline_cuda_emulator)
target_include_directories(cute_tests SYSTEM PRIVATE ${CUTLASS_INCLUDE_DIR}
                           ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_INCLUDE_DIRS}/cccl)
