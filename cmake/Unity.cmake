# Under the presets quickstart, asan and tsan, each of these targets compiles as one file. Their files
# would each instantiate the same templates of gRPC, Protobuf and CLI11, which is half of a cold build.
# So a name in an anonymous namespace must be unique within such a target.
if(SPARSED_UNITY)
  set_target_properties(sparsectl sparsed_client sparsed_exec sparsed_rpc sparsed_store
                        PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  # The fuzzers link the rest of sparsectl.
  set_source_files_properties(client/cli/main.cc TARGET_DIRECTORY sparsectl
                              PROPERTIES SKIP_UNITY_BUILD_INCLUSION "${SPARSED_ASAN}")
endif()
