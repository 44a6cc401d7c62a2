# scripts/setup-cuda-tests installs CUTLASS and cuobjdump. Tests that lack them are listed as not run.
file(GLOB cuda_tools ${PROJECT_SOURCE_DIR}/build-cuda-tools/lib/python*/site-packages)

add_subdirectory(cpu)
if(CMAKE_CUDA_COMPILER)
  add_subdirectory(cuda)
  add_subdirectory(emulator)
endif()
