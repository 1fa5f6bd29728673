/* Runs the table of cases on one device. It needs no test framework. */
#include "harness/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_USAGE = 2 };

static int usage(void) {
  fprintf(stderr,
          "usage: run_cases [--device cpu|cuda] [--quick] [--only SUBSTRING] [--except SUBSTRING]\n"
          "                 [--jobs N] [--most-elements N] [--shard I/N] [--once] [--verbose]\n"
          "Exits with 77 if this machine lacks the device or the forced code path.\n");
  return EXIT_USAGE;
}

int main(int argc, char **argv) {
  run_options options = {.device = &cpu_device, .quick = quick_by_environment()};
  trimtab_device_type where = TRIMTAB_CPU;
  for (int i = 1; i < argc; i++) {
    const char *option = argv[i];
    bool *flag = strcmp(option, "--quick") == 0     ? &options.quick
                 : strcmp(option, "--verbose") == 0 ? &options.verbose
                 : strcmp(option, "--once") == 0    ? &options.once
                                                    : NULL;
    if (flag) {
      *flag = true;
      continue;
    }
    if (++i == argc) {
      return usage();
    }
    if (strcmp(option, "--only") == 0) {
      options.only = argv[i];
    } else if (strcmp(option, "--except") == 0) {
      options.except = argv[i];
    } else if (strcmp(option, "--most-elements") == 0) {
      options.most_elements = strtoll(argv[i], NULL, 10);
    } else if (strcmp(option, "--shard") == 0 && strchr(argv[i], '/')) {
      options.shard = (int)strtol(argv[i], NULL, 10);
      options.shards = (int)strtol(strchr(argv[i], '/') + 1, NULL, 10);
    } else if (strcmp(option, "--jobs") == 0) {
      options.workers = (int)strtol(argv[i], NULL, 10);
    } else if (strcmp(option, "--device") == 0 && strcmp(argv[i], "cuda") == 0) {
      where = TRIMTAB_CUDA;
    } else if (strcmp(option, "--device") != 0 || strcmp(argv[i], "cpu") != 0) {
      return usage();
    }
  }

  const trimtab_status status = announce_code_path(where);
  if (status != TRIMTAB_OK) {
    return status == TRIMTAB_UNSUPPORTED ? EXIT_SKIPPED : EXIT_FAILURE;
  }
#ifdef TRIMTAB_HAS_CUDA
  options.device = where == TRIMTAB_CUDA ? &cuda_device : &cpu_device;
#endif
  const tally result = table_run(&options);
  printf("%d passed, %d failed\n", result.passed, result.failed);
  return result.failed == 0 && result.passed > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
