# The GPU's host code over a mock of the CUDA runtime, so it must not link the real one.
plumbline_tests(mock_gpu LINKS plumbline_api CUDA::cublasLt)
target_sources(mock_gpu_tests PRIVATE ${PROJECT_SOURCE_DIR}/kernels/cuda/gpu/gpu_runtime.cpp
                                      ${PROJECT_SOURCE_DIR}/kernels/cuda/gpu/gpu_timer.cpp)
