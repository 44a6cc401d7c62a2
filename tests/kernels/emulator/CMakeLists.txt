plumbline_tests(emulator LINKS plumbline_cuda_emulated)
target_sources(emulator_tests PRIVATE arithmetic.cu faults.cu hazards.cu idioms.cu)
set_target_properties(emulator_tests PROPERTIES CUDA_ARCHITECTURES 90a-virtual)
target_compile_options(emulator_tests PRIVATE
                       "$<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda;-UNDEBUG>")

add_library(cub_algorithms MODULE EXCLUDE_FROM_ALL libraries/cub.cu)
set_target_properties(cub_algorithms PROPERTIES CUDA_ARCHITECTURES 80-virtual
                      CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(emulator_tests PRIVATE
                           "$<$<COMPILE_LANGUAGE:CXX>:CUB_LIBRARY=\"$<TARGET_FILE:cub_algorithms>\">")
add_dependencies(emulator_tests cub_algorithms)
