plumbline_op_component(reference EXCEPT product LINKS plumbline_api Eigen3::Eigen OpenMP::OpenMP_CXX)
# The reference spreads whole blocks over the threads itself.
target_compile_definitions(plumbline_reference PUBLIC EIGEN_DONT_PARALLELIZE)
# Neither changes a result. Without them a loop with a square root or a choice takes no SIMD.
target_compile_options(plumbline_reference PUBLIC
                       "$<$<COMPILE_LANGUAGE:CXX>:-fno-math-errno;-fno-trapping-math>")

function(plumbline_product name)
  add_library(plumbline_product_${name} OBJECT product/product.cpp)
  target_include_directories(plumbline_product_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(plumbline_product_${name} PRIVATE Eigen3::Eigen)
  target_compile_definitions(plumbline_product_${name} PRIVATE
                             Eigen=Eigen_${name} PLUMBLINE_PRODUCTS=kProducts_${name})
  # These are Eigen's loops, not ours, and ten times slower under a sanitizer.
  target_compile_options(plumbline_product_${name} PRIVATE -O2 -DNDEBUG -fno-sanitize=all ${ARGN})
  target_sources(plumbline_reference PRIVATE $<TARGET_OBJECTS:plumbline_product_${name}>)
endfunction()

plumbline_product(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  plumbline_product(avx2 -mavx2 -mfma)
  # GCC 12 warns of its own AVX-512 headers.
  plumbline_product(avx512 -mavx512f -mavx512dq -mfma -w)
endif()
