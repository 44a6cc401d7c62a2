cmake_minimum_required(VERSION 3.25)
project(plumbline_llama_cpp LANGUAGES C CXX)

find_package(llama REQUIRED)
find_package(CLI11 REQUIRED)

add_executable(llama-record record.cpp)
target_compile_features(llama-record PRIVATE cxx_std_17)
# llama_decode is the one call that older releases have too.
target_compile_options(llama-record PRIVATE -Wall -Wextra -Wno-deprecated-declarations)
target_include_directories(llama-record PRIVATE ../../harness/io)
target_link_libraries(llama-record PRIVATE llama CLI11::CLI11)
# An installed libllama has no path to its ggml, and the loader passes only an RPATH on.
target_link_options(llama-record PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--disable-new-dtags>)
