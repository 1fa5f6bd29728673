target_sources(trimtab_objects PRIVATE blas.c cublas_gemm.c)
if(NOT TRIMTAB_BLAS)
  message(STATUS "trimtab: TRIMTAB_BLAS is off: a recurrent layer uses the library's own products")
  return()
endif()

# Flags go on single sources, so that turning the option over rebuilds no kernel.
find_library(OPENBLAS_LIBRARY openblas)
find_path(OPENBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas)
if(OPENBLAS_LIBRARY AND OPENBLAS_INCLUDE_DIR)
  message(STATUS "trimtab: OpenBLAS: ${OPENBLAS_LIBRARY}")
  set_property(SOURCE blas.c TARGET_DIRECTORY trimtab_objects
    PROPERTY COMPILE_OPTIONS -isystem${OPENBLAS_INCLUDE_DIR})
  trimtab_depend_on(${OPENBLAS_LIBRARY})
  set_property(SOURCE blas.c TARGET_DIRECTORY trimtab_objects APPEND
    PROPERTY COMPILE_DEFINITIONS TT_HAS_OPENBLAS)
else()
  message(STATUS "trimtab: no OpenBLAS: on the CPU a recurrent layer uses the library's own products")
endif()

if(TRIMTAB_HAS_CUDA AND TARGET CUDA::cublas)
  message(STATUS "trimtab: cuBLAS: ${CUDA_cublas_LIBRARY}")
  target_sources(trimtab_objects PRIVATE cublas.c)
  trimtab_depend_on(CUDA::cublas)
  set_property(SOURCE blas.c TARGET_DIRECTORY trimtab_objects APPEND
    PROPERTY COMPILE_DEFINITIONS TT_HAS_CUBLAS)
elseif(TRIMTAB_HAS_CUDA)
  message(STATUS "trimtab: no cuBLAS: on a GPU a recurrent layer uses the library's own products")
endif()
