# sparsed_generate(VARIABLE ROOT folder FILES proto... [GRPC])
# Runs protoc for the messages or, with GRPC, the stubs. Sets VARIABLE to the sources.
function(sparsed_generate variable)
  cmake_parse_arguments(ARG "GRPC" "ROOT" "FILES" ${ARGN})
  set(out ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${out})
  if(ARG_GRPC)
    set(suffix grpc.pb)
    set(flags --grpc_out=${out} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
  else()
    set(suffix pb)
    set(flags --cpp_out=${out})
  endif()
  list(TRANSFORM ARG_FILES PREPEND ${ARG_ROOT}/ OUTPUT_VARIABLE inputs)
  list(TRANSFORM ARG_FILES REPLACE "(.*)\\.proto" "${out}/\\1.${suffix}.cc" OUTPUT_VARIABLE sources)
  list(TRANSFORM sources REPLACE "cc$" "h" OUTPUT_VARIABLE headers)
  add_custom_command(OUTPUT ${sources} ${headers}
                     COMMAND protobuf::protoc -I${ARG_ROOT} ${flags} ${inputs} DEPENDS ${inputs})
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -w)
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

file(GLOB protos RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS sparsed/v1/*.proto)
sparsed_generate(messages ROOT ${CMAKE_CURRENT_SOURCE_DIR} FILES ${protos})
sparsed_generate(stubs GRPC ROOT ${CMAKE_CURRENT_SOURCE_DIR} FILES sparsed/v1/service.proto)

# The messages alone, so that the store and the executor need no gRPC.
sparsed_library(messages
  SOURCES ${messages} cpp/arrays.cc cpp/enum_words.cc cpp/errors.cc
  PUBLIC sparsed::core protobuf::libprotobuf
  PRIVATE absl::cord)
target_include_directories(sparsed_messages SYSTEM PUBLIC
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/generated>)

sparsed_library(stubs
  SOURCES ${stubs} cpp/address.cc cpp/chunk_frame.cc cpp/side_socket.cc
  PUBLIC sparsed::messages gRPC::grpc++)

# gRPC answers health checks by itself, but reflection can describe them only with these linked in.
sparsed_generate(health ROOT ${CMAKE_CURRENT_SOURCE_DIR} FILES grpc/health/v1/health.proto)
sparsed_library(health_messages OBJECT SOURCES ${health} PUBLIC sparsed::messages)

sparsed_generate(reflection ROOT ${CMAKE_CURRENT_SOURCE_DIR}
  FILES grpc/reflection/v1alpha/reflection.proto)
sparsed_library(reflection_messages SOURCES ${reflection} PUBLIC sparsed::messages)
