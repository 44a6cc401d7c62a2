plumbline_tests(emulator LINKS plumbline_cuda_emulator)

if(NOT PLUMBLINE_CUDA)
  return()
endif()

find_path(CUTLASS_INCLUDE_DIR cute/tensor.hpp HINTS ${cuda_tools}/cutlass_library/source/include)
if(CUTLASS_INCLUDE_DIR)
  add_subdirectory(cute)
else()
  add_test(NAME Cute COMMAND false)
  set_tests_properties(Cute PROPERTIES DISABLED ON)
endif()
