add_subdirectory(formats)

sparsed_library(generate SOURCES generate/generate.cc PUBLIC sparsed::core)

file(GLOB_RECURSE client_sources CONFIGURE_DEPENDS cpp/*.cc)
sparsed_library(client SOURCES ${client_sources}
  PUBLIC sparsed::stubs Threads::Threads
  PRIVATE OpenSSL::Crypto)

foreach(shell bash zsh fish)
  file(READ cli/completion/sparsectl.${shell} ${shell}_script)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cli/completion/sparsectl.${shell})
endforeach()
configure_file(cli/completion/scripts.h.in ${PROJECT_BINARY_DIR}/generated/completion_scripts.h @ONLY)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS cli/*.cc)
add_executable(sparsectl ${cli_sources})
target_compile_definitions(sparsectl PRIVATE SPARSED_VERSION="${PROJECT_VERSION}")
# CLI11 is slow to optimise, and all the heavy work is in the libraries.
target_compile_options(sparsectl PRIVATE -O0)
target_link_libraries(sparsectl PRIVATE
  sparsed::client sparsed::formats sparsed::generate sparsed::health_messages
  absl::synchronization CLI11::CLI11 nlohmann_json::nlohmann_json
  OpenSSL::Crypto PNG::PNG yaml-cpp)
