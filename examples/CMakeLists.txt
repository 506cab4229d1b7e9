foreach(example galerkin heat kalman pagerank prune solve triangles)
  add_executable(${example} ${example}.cc)
  # The server does the work, so optimising these would only lengthen the build.
  target_compile_options(${example} PRIVATE -O0)
  target_link_libraries(${example} PRIVATE sparsed::client sparsed::formats)
endforeach()

# linking/ is a project of its own. This only lists it in compile_commands.json, for the linter.
add_library(linking OBJECT EXCLUDE_FROM_ALL linking/linking.cc)
target_link_libraries(linking PRIVATE sparsed::client sparsed::formats sparsed::kernels)
