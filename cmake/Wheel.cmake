# What scikit-build-core puts into a wheel: the two programs, inside the package sparsed_server.

# NVIDIA's wheels unpack beside that package: those of CUDA 13 into one folder, and those of CUDA 12
# into one each. Each library finds those that it needs by itself.
if(SPARSED_WITH_CUDA)
  set(folders cu${CUDAToolkit_VERSION_MAJOR})
  if(CUDAToolkit_VERSION_MAJOR EQUAL 12)
    set(folders cublas cusolver cusparse)
  endif()
  list(APPEND folders nccl)
  list(TRANSFORM folders REPLACE "(.+)" "$ORIGIN/../../nvidia/\\1/lib")
  set_target_properties(sparsed PROPERTIES INSTALL_RPATH "${folders}")
endif()

set_target_properties(sparsed sparsectl PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS sparsed sparsectl DESTINATION sparsed_server/bin)
install(FILES LICENSE DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
