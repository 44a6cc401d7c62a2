plumbline_tests(ranks LINKS plumbline_harness)

if(TARGET nccl_module)
  add_subdirectory(mock_nccl)
endif()
