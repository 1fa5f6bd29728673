# The Python extension hides the library's symbols, so calls from C go to the shared library.
add_library(bench_c MODULE families/streaming.c torch_threads.c)
target_link_libraries(bench_c PRIVATE trimtab_shared)
