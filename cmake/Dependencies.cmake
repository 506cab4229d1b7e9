# Everything comes from the system: scripts/install-deps lists the packages.

find_package(Threads REQUIRED)
find_package(absl REQUIRED)
find_package(TBB REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(spdlog REQUIRED)
find_package(CLI11 REQUIRED)
find_package(FastFloat REQUIRED)
find_package(LibArchive REQUIRED)
find_library(MATIO_LIBRARY matio REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(PNG REQUIRED)
find_package(prometheus-cpp REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(ZLIB REQUIRED)

find_package(Eigen3 3.4 REQUIRED NO_MODULE)
# Of SuiteSparse only these are linked, none of which is under the GPL.
find_path(SUITESPARSE_INCLUDE_DIR amd.h PATH_SUFFIXES suitesparse REQUIRED)
foreach(name amd colamd cxsparse)
  find_library(SUITESPARSE_${name} ${name} REQUIRED)
  list(APPEND SUITESPARSE_LIBRARIES ${SUITESPARSE_${name}})
endforeach()

# Protobuf 22 and later must be found through their own package file, which 3.21 lacks on Debian.
find_package(Protobuf CONFIG QUIET)
set(SPARSED_PROTOBUF_MODE CONFIG)
if(NOT Protobuf_FOUND)
  set(SPARSED_PROTOBUF_MODE MODULE)
  find_package(Protobuf REQUIRED)
endif()
find_package(gRPC CONFIG REQUIRED)
