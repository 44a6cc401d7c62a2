# Each folder may use only those before it; tests/layering checks the includes against this list.
foreach(folder ops backends ranks io suites graph models generate verify measure report cli)
  add_subdirectory(${folder})
endforeach()
