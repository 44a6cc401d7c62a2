find_package(hwy REQUIRED)
# oneDNN's own package file asks for OpenCL, which its CPU engine does not need.
find_library(DNNL_LIBRARY dnnl REQUIRED)

plumbline_op_component(cpu LINKS plumbline_api OpenMP::OpenMP_CXX hwy::hwy ${DNNL_LIBRARY})
# These choose instruction sets of their own.
set_source_files_properties(simd/targets.cpp formats/ggml_blocks/products.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The vector code of the ops and formats; see FolderFunctions in simd/target.h.
plumbline_list_files(cpu folder_types.h functions.h "#include \"<FILE>\"")
plumbline_list_files(cpu folder_code-inl.h functions-inl.h "namespace <ID> {\n#include \"<FILE>\"\n}")
plumbline_list_files(cpu folder_table-inl.h functions-inl.h [[
{&typeid(<ID>::kFunctions<DType::f32>),
 {&<ID>::kFunctions<DType::f32>, &<ID>::kFunctions<DType::f16>, &<ID>::kFunctions<DType::bf16>}},]])
