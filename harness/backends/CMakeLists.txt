plumbline_harness_folder(backends LINKS plumbline_cpu benchmark::benchmark)
target_link_libraries(plumbline_backends PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(plumbline_backends PRIVATE PLUMBLINE_NVCC="${CMAKE_CUDA_COMPILER}")
# The exported plugin links one batch alone, and so none of the modules that the other uses.
set_target_properties(plumbline_backends PROPERTIES UNITY_BUILD_MODE GROUP)
file(GLOB sources *.cpp)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP loading)
set_source_files_properties(cpu_backend.cpp host_device.cpp host_limits.cpp
                            plugin_export.cpp plugin_op.cpp PROPERTIES UNITY_GROUP exporting)

# Whatever holds the loader depends on this target.
add_custom_target(cuda_modules)
if(CMAKE_CUDA_COMPILER)
  add_subdirectory(cuda)
endif()
