add_executable(pagerank pagerank.cc)
target_link_libraries(pagerank PRIVATE sparsed::client sparsed::formats)
