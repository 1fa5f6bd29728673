# The Python extension hides the library's symbols, so the C loop links a copy of its own.
add_library(bench_gru_step MODULE families/gru_step.c)
target_link_libraries(bench_gru_step PRIVATE trimtab_internal)
target_link_options(bench_gru_step PRIVATE LINKER:--exclude-libs,ALL)
