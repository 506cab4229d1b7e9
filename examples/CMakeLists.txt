add_executable(pagerank pagerank.cc)
target_link_libraries(pagerank PRIVATE sparsed::client sparsed::formats)

add_executable(kalman kalman.cc)
target_link_libraries(kalman PRIVATE sparsed::client)
