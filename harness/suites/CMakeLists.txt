find_package(tomlplusplus REQUIRED)

# The suites and presets are compiled in as string literals, so the binary needs no data files.
file(GLOB suite_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/suites/*.toml)
set(presets_file ${PROJECT_SOURCE_DIR}/data/presets.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${suite_files} ${presets_file})

set(suites "")
foreach(file ${suite_files})
  cmake_path(GET file STEM name)
  file(READ ${file} text)
  string(APPEND suites "{\"${name}\", R\"toml(${text})toml\"},\n")
endforeach()
file(READ ${presets_file} presets)
file(CONFIGURE OUTPUT built_in_suites.inc CONTENT "@suites@" @ONLY)
file(CONFIGURE OUTPUT built_in_presets.inc CONTENT "R\"toml(@presets@)toml\"\n" @ONLY)

plumbline_harness_folder(suites GLUE)
target_link_libraries(plumbline_suites PRIVATE tomlplusplus::tomlplusplus)
target_include_directories(plumbline_suites PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
