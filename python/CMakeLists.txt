find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)
find_package(OpenMP REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(python_module NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(python_module PRIVATE plumbline_sweep plumbline_report plumbline_harness
                      plumbline_emulator OpenMP::OpenMP_CXX)
# Their loops are vectorised only with these, none of which changes a result.
set_source_files_properties(native/noise.cpp native/simulated_budget.cpp PROPERTIES COMPILE_OPTIONS
                            "-O2;-fno-math-errno;-fno-trapping-math;-ffp-contract=off")
target_link_options(python_module PRIVATE LINKER:--exclude-libs,ALL)

set_target_properties(python_module PROPERTIES OUTPUT_NAME _native UNITY_BUILD ON
                                               LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(SKBUILD)
  install(TARGETS python_module LIBRARY DESTINATION lib)
endif()

# The package's folder is an install prefix too, with lib/ and include/. In the build tree it is
# build/python/plumbline, made of links.
set(package ${CMAKE_CURRENT_BINARY_DIR}/plumbline)
file(MAKE_DIRECTORY ${package}/include)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib ${package}/lib SYMBOLIC)
file(GLOB entries CONFIGURE_DEPENDS plumbline/*)
list(FILTER entries EXCLUDE REGEX __pycache__)
function(plumbline_link_into folder)
  foreach(path ${ARGN})
    cmake_path(GET path FILENAME name)
    file(CREATE_LINK ${path} ${folder}/${name} SYMBOLIC)
  endforeach()
endfunction()
plumbline_link_into(${package} ${entries})
plumbline_link_into(${package}/include ${PLUMBLINE_STANDALONE_HEADERS})
