# The folders are fixed, since the harness looks for its libraries in ../lib/plumbline.
include(CMakePackageConfigHelpers)

set(PLUMBLINE_STANDALONE_HEADERS ${PROJECT_SOURCE_DIR}/kernels/api/plumbline_plugin.h
                                 ${PROJECT_SOURCE_DIR}/harness/io/plumbline_dump.h)
set(package_folder lib/cmake/plumbline)

function(plumbline_export name include_folder)
  set_target_properties(plumbline_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS plumbline_${name} EXPORT ${name} ARCHIVE DESTINATION lib
          INCLUDES DESTINATION ${include_folder})
  install(EXPORT ${name} NAMESPACE plumbline:: DESTINATION ${package_folder})
endfunction()

install(FILES ${PLUMBLINE_STANDALONE_HEADERS} DESTINATION include)
# The build tree is a prefix too, in which nvcc looks for a .cu plugin's headers.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
foreach(header ${PLUMBLINE_STANDALONE_HEADERS})
  configure_file(${header} ${PROJECT_BINARY_DIR}/include COPYONLY)
endforeach()
plumbline_export(plugin include)

# A wheel's `bench` is the Python package, and it carries no static libraries.
if(NOT SKBUILD)
  install(TARGETS bench RUNTIME DESTINATION bin)
  install(DIRECTORY kernels/api DESTINATION include/plumbline/kernels FILES_MATCHING PATTERN *.h)
  # Paths that programs written against version 0.1 include.
  foreach(name all_reduce_params backward expert_params hadamard params wide_residual)
    install(FILES cmake/forwarding_header.h DESTINATION include/plumbline/kernels/api RENAME ${name}.h)
  endforeach()
  install(FILES kernels/cpu/plan.h DESTINATION include/plumbline/kernels/cpu)
  install(FILES LICENSE DESTINATION share/doc/plumbline)
  target_compile_features(plumbline_api INTERFACE cxx_std_20)
  plumbline_export(api include/plumbline)
  plumbline_export(cpu include/plumbline)
endif()

write_basic_package_version_file(plumbline-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/plumbline-config.cmake ${PROJECT_BINARY_DIR}/plumbline-config-version.cmake
        DESTINATION ${package_folder})
