find_package(HDF5 REQUIRED COMPONENTS CXX)
# libzip's own CMake package insists on its command-line tools.
find_package(PkgConfig REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET GLOBAL libzip)

plumbline_harness_folder(io GLUE)
target_link_libraries(plumbline_io PRIVATE
  Eigen3::Eigen HDF5::HDF5 nlohmann_json::nlohmann_json PkgConfig::libzip)
set_target_properties(plumbline_io PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
# The one hot loop: it converts every element of a dump.
set_source_files_properties(tensor_store.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                                                       COMPILE_OPTIONS -O2)

file(GLOB maps CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/data/names/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${maps})
foreach(map ${maps})
  cmake_path(GET map STEM LAST_ONLY name)
  file(READ ${map} text)
  string(APPEND entries "{\"${name}\", R\"json(${text})json\"},\n")
endforeach()
file(CONFIGURE OUTPUT shipped_name_maps.inc CONTENT "@entries@" @ONLY)
target_include_directories(plumbline_io PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
