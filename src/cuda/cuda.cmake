# Adds the CUDA back end to the library.

include(${CMAKE_CURRENT_LIST_DIR}/toolkit.cmake)
trimtab_choose_architectures(${CMAKE_CUDA_COMPILER})
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

# A target of their own, which Make starts without waiting for the CPU's code paths.
add_library(trimtab_cuda OBJECT)
target_include_directories(trimtab_cuda PRIVATE include src)
target_sources(trimtab_objects INTERFACE $<TARGET_OBJECTS:trimtab_cuda>)

# Sources compile side by side, so none should take long.
function(trimtab_cuda_source name content)
  string(TOLOWER ${name}.cu source)
  file(CONFIGURE OUTPUT cuda/${source} CONTENT "${content}")
  target_sources(trimtab_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/cuda/${source})
endfunction()

# Adds a source with the kernels of some of a family's formulas.
function(trimtab_cuda_instances family dtypes)
  set(content "#define TT_FAMILY_HEADER \"formula/${family}.h\"\n#include \"cuda/kernels/instance.cuh\"\n")
  foreach(dtype ${dtypes})
    foreach(formula ${ARGN})
      string(APPEND content
        "template tt::FormKernels tt::kernels_of<TT_${formula}, TRIMTAB_${dtype}>(tt_gpu_kernel);\n")
    endforeach()
  endforeach()
  list(GET dtypes 0 dtype)
  trimtab_cuda_source(${ARGV2}_${dtype} "${content}")
endfunction()

foreach(formula NORM_DOUBLE_BACKWARD NORM_BACKWARD NORM_FORWARD)
  foreach(dtype FLOAT32 FLOAT64 FLOAT16 BFLOAT16)
    trimtab_cuda_instances(norm ${dtype} ${formula})
  endforeach()
endforeach()
foreach(dtype FLOAT32 FLOAT64 FLOAT16 BFLOAT16)
  trimtab_cuda_instances(pointwise ${dtype}
    POINTWISE_FORWARD POINTWISE_BACKWARD POINTWISE_DOUBLE_BACKWARD)
endforeach()
trimtab_cuda_instances(modulation "FLOAT32;FLOAT64" MODULATION_FORWARD MODULATION_BACKWARD)
trimtab_cuda_instances(norm INT8 NORM_FORWARD)
foreach(dtypes "FLOAT16;FLOAT64" "BFLOAT16;FLOAT32" "INT32;INT64")
  trimtab_cuda_instances(binary "${dtypes}"
    BINARY_FORWARD BINARY_COMPARE BINARY_BACKWARD BINARY_DOUBLE_BACKWARD)
  trimtab_cuda_instances(sum "${dtypes}" SUM_FORWARD SUM_BACKWARD L1_GRADIENT)
  trimtab_cuda_instances(extreme "${dtypes}" EXTREME_FORWARD EXTREME_GRADIENT)
  if(NOT dtypes MATCHES INT)
    trimtab_cuda_instances(l2 "${dtypes}" L2_FORWARD L2_GRADIENT)
    trimtab_cuda_instances(variance "${dtypes}" VARIANCE_FORWARD VARIANCE_GRADIENT)
  endif()
endforeach()

# The recurrent scans: a dtype, and whether it uses tensor cores.
foreach(arithmetic FLOAT64,true FLOAT32,false FLOAT32,true FLOAT16,true BFLOAT16,true)
  string(MAKE_C_IDENTIFIER ${arithmetic} name)
  trimtab_cuda_source(scan_${name} "#include \"cuda/rnn/instance.cuh\"
template tt::Kernel &tt::scan_kernel<TRIMTAB_${arithmetic}>(tt_cell, tt_scan_kind, tt_rnn_scope);\n")
endforeach()

file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cu)
target_sources(trimtab_cuda PRIVATE ${cuda_sources})
# The static runtime finds the driver on first use, so the library loads where there is none.
set_target_properties(trimtab_cuda trimtab_internal trimtab_shared PROPERTIES
  CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden CUDA_RUNTIME_LIBRARY Static
  CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
trimtab_depend_on(CUDA::cudart_static stdc++ dl rt)
target_compile_options(trimtab_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers,-fno-exceptions;-Xfatbin=-compress-all>")
