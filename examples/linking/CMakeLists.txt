# A project of its own, which uses an installed sparsed.
# With 3.25 here, Debian 12's CMake fails to find a recent CUDA toolkit.
cmake_minimum_required(VERSION 3.24)
project(linking LANGUAGES C CXX)

find_package(sparsed 0.1 REQUIRED COMPONENTS client kernels)

add_executable(linking linking.cc)
target_link_libraries(linking PRIVATE sparsed::client sparsed::formats sparsed::kernels)
