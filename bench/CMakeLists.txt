# The Python extension hides the library's symbols, so the C loop links a copy of its own.
add_library(bench_streaming MODULE families/streaming.c)
target_link_libraries(bench_streaming PRIVATE trimtab_internal)
target_link_options(bench_streaming PRIVATE LINKER:--exclude-libs,ALL)
