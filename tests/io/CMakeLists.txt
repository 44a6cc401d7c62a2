find_package(HDF5 REQUIRED COMPONENTS CXX)
plumbline_tests(io LINKS plumbline_harness HDF5::HDF5)
