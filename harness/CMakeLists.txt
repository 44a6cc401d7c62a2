# Generic code reaches the modules through their tables, and they use it in turn, so all folders
# make one library.
add_library(plumbline_harness STATIC)

function(plumbline_harness_folder name)
  add_library(plumbline_${name} OBJECT)
  plumbline_folder_sources(plumbline_${name} ${ARGN})
  target_link_libraries(plumbline_${name} PUBLIC plumbline_reference fmt::fmt)
  target_link_libraries(plumbline_harness PUBLIC plumbline_${name})
endfunction()

# Each folder may include only those before it; tests/layering checks that against this list.
set(layers base cases backends io suites judge graph ranks formats ops states models generate verify
           trial layers sweep history report cli)
# These share the batches of ops/ and of sweep/.
list(REMOVE_ITEM layers formats history)
foreach(folder ${layers})
  add_subdirectory(${folder})
endforeach()
