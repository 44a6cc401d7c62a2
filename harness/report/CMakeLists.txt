find_package(pugixml REQUIRED)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.css)
file(READ page.css style)
file(CONFIGURE OUTPUT page_style.inc CONTENT "R\"css(@style@)css\"\n" @ONLY)

plumbline_harness_folder(report LINKS pugixml::pugixml)
target_compile_options(plumbline_report PRIVATE -O1)
target_include_directories(plumbline_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
set_target_properties(plumbline_report PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
