# A project of its own, which uses an installed sparsed.
cmake_minimum_required(VERSION 3.25)
project(linking LANGUAGES C CXX)

find_package(sparsed 0.1 REQUIRED COMPONENTS client kernels)

add_executable(linking linking.cc)
target_link_libraries(linking PRIVATE sparsed::client sparsed::formats sparsed::kernels)
