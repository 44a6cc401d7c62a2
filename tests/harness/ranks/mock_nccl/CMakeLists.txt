# The NCCL module over a mock, with NCCL's own header and without its library.
plumbline_tests(mock_nccl LINKS plumbline_api)
target_sources(mock_nccl_tests PRIVATE ${PROJECT_SOURCE_DIR}/harness/ranks/modules/nccl_module.cpp)
target_include_directories(mock_nccl_tests SYSTEM PRIVATE ${NCCL_INCLUDE_DIR}
                                                          ${CUDAToolkit_INCLUDE_DIRS})
