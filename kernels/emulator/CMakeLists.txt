find_package(PkgConfig REQUIRED)
pkg_check_modules(compression REQUIRED IMPORTED_TARGET liblz4 libzstd)

plumbline_component(emulator SUBFOLDERS binary decode instructions machine numbers ptx
                    LINKS fmt::fmt PkgConfig::compression)
# Registers are read at several widths. The loops over a warp's lanes are vectorised only with the
# next three, none of which changes a result.
target_compile_options(plumbline_emulator PRIVATE -fno-strict-aliasing -ftree-vectorize
                       -fno-math-errno -fno-trapping-math -ffp-contract=off -Wno-psabi)

if(CMAKE_CUDA_COMPILER)
  add_subdirectory(cudart)
endif()
