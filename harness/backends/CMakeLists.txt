plumbline_harness_folder(backends LINKS plumbline_cpu benchmark::benchmark)
target_link_libraries(plumbline_backends PRIVATE ${CMAKE_DL_LIBS})
add_subdirectory(cuda)
