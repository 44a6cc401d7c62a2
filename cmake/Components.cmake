# A component is one folder of sources, compiled in a few unity batches: parsing the libraries'
# headers is most of the build, and of clang-tidy's time too. Names in unnamed namespaces must
# therefore be unique within a folder.

function(plumbline_folder_sources target)
  cmake_parse_arguments(arg "GLUE" "" "LINKS;SUBFOLDERS" ${ARGN})
  list(TRANSFORM arg_SUBFOLDERS APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp ${arg_SUBFOLDERS})
  target_sources(${target} PRIVATE ${sources})
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(${target} PUBLIC ${arg_LINKS})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
  if(arg_GLUE)
    # Code with no hot loop compiles several times faster unoptimised.
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  endif()
endfunction()

# plumbline_component(NAME [GLUE] [SUBFOLDERS ...] LINKS ...) makes the static library plumbline_NAME.
function(plumbline_component name)
  add_library(plumbline_${name} STATIC)
  plumbline_folder_sources(plumbline_${name} ${ARGN})
endfunction()

# plumbline_tests(NAME LINKS ...) makes NAME_tests, built by the target `tests`.
function(plumbline_tests name)
  add_executable(${name}_tests EXCLUDE_FROM_ALL)
  plumbline_folder_sources(${name}_tests GLUE ${ARGN})
  target_link_libraries(${name}_tests PRIVATE GTest::gmock GTest::gtest_main)
  target_compile_definitions(${name}_tests PRIVATE PLUMBLINE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  set_target_properties(${name}_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(tests ${name}_tests)
  gtest_discover_tests(${name}_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES ENVIRONMENT RC_PARAMS=seed=1)
endfunction()
