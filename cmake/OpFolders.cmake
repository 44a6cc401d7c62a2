# The reference and the kernels have a folder for each op and format, which no list names.

# As plumbline_component, with the sources of all subfolders but the one in EXCEPT. They come first,
# since in a unity batch a specialisation must precede the dispatch that uses it.
function(plumbline_op_component name)
  cmake_parse_arguments(arg "" "EXCEPT" "" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.cpp formats/*/*.cpp)
  list(FILTER sources EXCLUDE REGEX "^${arg_EXCEPT}/")
  add_library(plumbline_${name} STATIC ${sources})
  plumbline_folder_sources(plumbline_${name} ${arg_UNPARSED_ARGUMENTS})
endfunction()

# Generates generated/HEADER for a component. It repeats TEXT for each subfolder's file called
# FILE_NAME, with its path for <FILE> and an identifier of its own for <ID>.
function(plumbline_list_files name header file_name text)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${file_name})
  foreach(file ${files})
    string(MAKE_C_IDENTIFIER ${file} id)
    string(REPLACE <FILE> ${file} entry "${text}")
    string(REPLACE <ID> ${id} entry "${entry}")
    string(APPEND content "${entry}\n")
  endforeach()
  file(GENERATE OUTPUT generated/${header} CONTENT "${content}")
  target_include_directories(plumbline_${name} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
endfunction()
