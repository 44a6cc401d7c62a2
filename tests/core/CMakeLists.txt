plumbline_tests(core LINKS plumbline_harness ${RAPIDCHECK_LIBRARY})

add_dependencies(tests bench)
if(PLUMBLINE_SANITIZE)
  add_test(NAME CheckCpu COMMAND bench check --suite all --shard 1/35 --backend cpu --threads 2)
else()
  add_test(NAME CheckCpu COMMAND bench check --suite all --backend cpu --threads 2)
  add_test(NAME Selftest COMMAND bench selftest)
endif()
