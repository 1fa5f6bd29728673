# One extension on Python's stable ABI, with the library inside it. It never links to torch.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)

execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
  OUTPUT_VARIABLE python_path COMMAND_ERROR_IS_FATAL ANY)
find_path(DLPACK_INCLUDE_DIR dlpack.h
  PATHS ${python_path} PATH_SUFFIXES tvm_ffi/include/dlpack torch/include/ATen
  NO_DEFAULT_PATH NO_CACHE REQUIRED)

file(GLOB_RECURSE extension_sources CONFIGURE_DEPENDS extension/*.c)
Python_add_library(_native MODULE ${extension_sources})
set_target_properties(_native PROPERTIES SUFFIX .abi3.so)
target_compile_definitions(_native PRIVATE Py_LIMITED_API=0x030A0000 PY_SSIZE_T_CLEAN)
target_include_directories(_native PRIVATE extension ${PROJECT_SOURCE_DIR}/src)
target_include_directories(_native SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_link_libraries(_native PRIVATE trimtab_internal Threads::Threads)
# Keeps the library's symbols, and the CUDA runtime's, from meeting another copy in the process.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _native DESTINATION trimtab COMPONENT python)

# The fast host, for the PyTorch that this Python has. Whatever goes wrong, the build goes on.
option(TRIMTAB_NODE "Compile an autograd node for the PyTorch that is installed" ON)
if(TRIMTAB_NODE)
  set(compile ${CMAKE_CURRENT_SOURCE_DIR}/compile_node.py ${CMAKE_CURRENT_BINARY_DIR}/nodes)
  add_custom_target(node
    COMMAND ${Python_EXECUTABLE} ${compile}
      || ${Python_EXECUTABLE} -E ${compile} # which sees past pip's build isolation
      || ${CMAKE_COMMAND} -E echo "trimtab: no autograd node, so calls take the stable host")
  add_dependencies(_native node)
  install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/nodes DESTINATION trimtab COMPONENT python OPTIONAL)
endif()
