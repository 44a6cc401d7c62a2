plumbline_component(cuda_gpu GLUE LINKS plumbline_cuda_plans CUDA::cudart_static CUDA::cublasLt)
