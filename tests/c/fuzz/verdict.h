#ifndef TEST_FUZZ_VERDICT_H
#define TEST_FUZZ_VERDICT_H

#include "fuzz/faults.h"

/* Makes the call on buffers of exactly the sizes that it describes, so that ASan sees any access
 * outside them. It must be refused with a name and nothing written. Or else it must leave its
 * inputs alone, and give bits that depend on nothing that its outputs and its workspace held.
 * A valid call that is too large to make has only its workspace measured. */
void judge_spoiled_call(worker *w, const spoiled_call *s);

#endif
