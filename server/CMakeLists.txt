file(GLOB observe_sources CONFIGURE_DEPENDS observe/*.cc)
sparsed_library(observe
  SOURCES ${observe_sources}
  PUBLIC sparsed::messages
  PRIVATE nlohmann_json::nlohmann_json prometheus-cpp::core spdlog::spdlog)
if(SPARSED_WITH_CUDA)
  # NVTX is only headers, which load a profiler's library if there is one.
  target_compile_definitions(sparsed_observe PUBLIC SPARSED_WITH_NVTX)
  target_include_directories(sparsed_observe SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(sparsed_observe PRIVATE ${CMAKE_DL_LIBS})
endif()

file(GLOB store_sources CONFIGURE_DEPENDS
     group/*.cc values/*.cc persist/*.cc memory/*.cc objects/*.cc)
sparsed_library(store
  SOURCES ${store_sources}
  PUBLIC sparsed::kernels sparsed::messages sparsed::observe
  PRIVATE absl::cord nlohmann_json::nlohmann_json OpenSSL::Crypto spdlog::spdlog)

file(GLOB exec_sources CONFIGURE_DEPENDS plan/*.cc run/*.cc)
sparsed_library(exec SOURCES ${exec_sources} PUBLIC sparsed::store Threads::Threads)

# Operations register themselves, so nothing refers to them and an archive would leave them out.
file(GLOB_RECURSE operation_sources CONFIGURE_DEPENDS ops/*.cc)
sparsed_library(operations OBJECT SOURCES ${operation_sources} PUBLIC sparsed::exec)

file(GLOB rpc_sources CONFIGURE_DEPENDS rpc/*.cc)
sparsed_library(rpc
  SOURCES ${rpc_sources}
  PUBLIC sparsed::exec sparsed::stubs spdlog::spdlog
  PRIVATE sparsed::reflection_messages CLI11::CLI11 OpenSSL::SSL ZLIB::ZLIB)
target_compile_definitions(sparsed_rpc PUBLIC SPARSED_VERSION="${PROJECT_VERSION}")

set(rendezvous ROOT ${PROJECT_SOURCE_DIR} FILES server/rpc/group/rendezvous.proto)
sparsed_generate(rendezvous_messages ${rendezvous})
sparsed_generate(rendezvous_stubs GRPC ${rendezvous})
file(GLOB membership_sources CONFIGURE_DEPENDS rpc/group/*.cc)
sparsed_library(membership
  SOURCES ${membership_sources} ${rendezvous_messages} ${rendezvous_stubs}
  PUBLIC sparsed::rpc)

# Apart from the program, so that a test can link it with operations that fail.
sparsed_library(main OBJECT
  SOURCES flags.cc group_start.cc main.cc
  PUBLIC sparsed::membership absl::synchronization CLI11::CLI11)

add_executable(sparsed)
target_link_libraries(sparsed PRIVATE sparsed::main sparsed::operations sparsed::health_messages)
