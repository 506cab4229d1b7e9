# What `cmake --install` puts in place, and the Debian package of the same files.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# For libraries that are not where the loader looks.
set_target_properties(sparsed sparsectl PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS sparsed sparsectl)

# Headers keep their paths from the project's root, under a folder of their own.
set(include_dir ${CMAKE_INSTALL_INCLUDEDIR}/sparsed)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/sparsed)

# sparsed_export(COMPONENT library...)
# Each component has its own file, so that a client needs nothing that only the kernels do.
function(sparsed_export component)
  foreach(name IN LISTS ARGN)
    if(TARGET sparsed_${name})
      set_target_properties(sparsed_${name} PROPERTIES EXPORT_NAME ${name})
      install(TARGETS sparsed_${name} EXPORT sparsed-${component} INCLUDES DESTINATION ${include_dir})
    endif()
  endforeach()
  install(EXPORT sparsed-${component} NAMESPACE sparsed:: DESTINATION ${package_dir})
endfunction()

set_property(TARGET sparsed_core APPEND PROPERTY INTERFACE_COMPILE_FEATURES cxx_std_20)
sparsed_export(core core)
sparsed_export(client client formats messages stubs)
sparsed_export(kernels kernels runtime cpu cuda)

# The public headers. Those that they include are installed with them, and no others.
file(GLOB public_headers RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS
     client/cpp/*.h kernels/ops/*.h kernels/solvers/*.h kernels/solvers/preconditioners/*.h)
list(FILTER public_headers EXCLUDE REGEX "/kernels\\.h$")
list(APPEND public_headers client/formats/file.h kernels/core/status.h kernels/core/text.h
     kernels/solvers/cg/cg.h proto/cpp/errors.h)
install(CODE "set(PUBLIC_HEADERS ${public_headers})
              set(SOURCE_DIR \"${PROJECT_SOURCE_DIR}\")
              set(INCLUDE_DIR \"${include_dir}\")")
install(SCRIPT cmake/InstallHeaders.cmake)
install(DIRECTORY ${PROJECT_BINARY_DIR}/generated/sparsed DESTINATION ${include_dir}
        FILES_MATCHING PATTERN *.h)
# Where protoc finds them as sparsed/v1/service.proto.
install(DIRECTORY proto/sparsed TYPE INCLUDE)

configure_package_config_file(cmake/sparsedConfig.cmake.in sparsedConfig.cmake
                              INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(sparsedConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/sparsedConfig.cmake
              ${PROJECT_BINARY_DIR}/sparsedConfigVersion.cmake DESTINATION ${package_dir})

set(share ${CMAKE_INSTALL_DATADIR})
install(FILES client/cli/completion/sparsectl.bash
        DESTINATION ${share}/bash-completion/completions RENAME sparsectl)
install(FILES client/cli/completion/sparsectl.zsh
        DESTINATION ${share}/zsh/vendor-completions RENAME _sparsectl)
install(FILES client/cli/completion/sparsectl.fish DESTINATION ${share}/fish/vendor_completions.d)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The sparsed authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "gRPC server for sparse linear algebra on a GPU")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The server, sparsectl, the API and the C++ libraries.")
set(CPACK_DEBIAN_PACKAGE_SECTION math)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# Only programs that link the libraries need these.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS
    "libabsl-dev, libarchive-dev, libfmt-dev, libgloo-dev, libgrpc++-dev, libmatio-dev, \
libprotobuf-dev, libssl-dev, libsuitesparse-dev, libtbb-dev, protobuf-compiler-grpc, zlib1g-dev")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
include(CPack)
