/* Changes a valid call's description. The result is most often invalid, and sometimes another
 * valid call. */
#ifndef TEST_FUZZ_FAULTS_H
#define TEST_FUZZ_FAULTS_H

#include "harness/call.h"
#include "harness/table.h"

/* Any four bytes make a fault. */
typedef struct fault {
  uint8_t kind, tensor, where, value;
} fault;

typedef struct spoiled_tensor {
  bool is_present, is_read, is_written, has_no_data;
  trimtab_tensor tensor; /* without its data */
  array values;          /* what an input is filled with, over and over */
  int home;              /* the tensor whose memory it lies in; as a rule, itself */
  int shift;             /* bytes from the start of that memory */
  int odd_element;       /* this one holds `odd_value`, or -1 */
  int64_t odd_value;
} spoiled_tensor;

/* A struct may say that it is as large as this. */
enum { LARGEST_STRUCT = 4096 };

typedef struct spoiled_call {
  const char *name;
  invoker invoke;
  _Alignas(double) unsigned char operation[LARGEST_STRUCT];
  spoiled_tensor tensors[MAX_ARGUMENTS];
  size_t workspace_shortage;
} spoiled_call;

void spoil_call(spoiled_call *s, const call *original, const random_cases *family,
                const fault *faults, int count);

#endif
