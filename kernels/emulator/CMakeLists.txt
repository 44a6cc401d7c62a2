find_package(Boost 1.74 REQUIRED CONFIG COMPONENTS context)

plumbline_component(cuda_emulator LINKS plumbline_api Boost::context)
# Kernels are written for nvcc, whose pragmas mean nothing here.
target_compile_options(plumbline_cuda_emulator PUBLIC -Wno-unknown-pragmas -Wno-psabi)
target_compile_definitions(plumbline_cuda_emulator PUBLIC
                           PLUMBLINE_PTX_MODELS="kernels/emulator/ptx_models.h")
