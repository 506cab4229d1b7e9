# Other presets only list these in compile_commands.json, for the linter.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL ${sources})
get_target_property(cli_libraries sparsectl LINK_LIBRARIES)
target_link_libraries(fuzz_targets PUBLIC sparsed::rpc sparsed::test_support ZLIB::ZLIB
                      ${cli_libraries})
if(NOT SPARSED_ASAN)
  return()
endif()

# The reader of job files is part of sparsectl, whose main gives way to libFuzzer's.
add_executable(sparsed_fuzz "$<FILTER:$<TARGET_OBJECTS:sparsectl>,EXCLUDE,/main\\.cc\\.o$>")
target_link_libraries(sparsed_fuzz PRIVATE
  fuzz_targets sparsed::operations sparsed::health_messages)
target_link_options(sparsed_fuzz PRIVATE -fsanitize=fuzzer)
