/* What a call needs of PyTorch. There are two hosts: stable.c, which serves every version through
 * Python, and node.cpp, which is faster and serves the version that it was compiled for. */
#ifndef TRIMTAB_PYTHON_HOST_H
#define TRIMTAB_PYTHON_HOST_H

#include <Python.h>

#include "common/value.h"

/* A host's tensor, or NULL. A function borrows those that it takes, and gives a new reference. */
typedef void *handle;

enum { MOST_PARAMETERS = 56, MOST_OUTPUTS = 4, MOST_RECORDED = 12 };

/* All that a backward pass needs beside tensors. It has no pointer, and is compared as bytes. */
typedef struct tape {
  int family, inputs;
  unsigned given, kept; /* the inputs that held something, and those that are saved */
  int64_t options[24];
  value numbers[2];
  trimtab_tensor layouts[MOST_RECORDED]; /* the inputs' shapes, dtypes and strides */
} tape;

/* A forward pass that has run, as autograd must know it. */
typedef struct recording {
  tape tape;
  int saved_count, outputs;
  handle input[MOST_RECORDED], saved[MOST_RECORDED];
  handle output[MOST_RECORDED]; /* those that have gradients, or NULL in their places */
} recording;

typedef struct host {
  /* False unless it is a plain tensor, whose memory holds its values. */
  bool (*view)(handle tensor, trimtab_tensor *view);
  handle (*empty)(trimtab_tensor *view); /* which also sets the view's data */
  handle (*retain)(handle tensor);
  void (*release)(handle tensor);
  handle (*detach)(handle tensor);
  handle (*divide)(handle tensor, int64_t divisor);
  handle (*restride)(handle tensor, const trimtab_tensor *view);
  /* Without the GIL, and inside a range of PyTorch's profile. */
  void (*launch)(const char *name, void (*work)(void *), void *state);
  bool (*is_recorded)(handle tensor); /* it requires a gradient, and grad mode is on */
  bool (*increment)(handle counter);
  bool (*record)(const recording *made);

  /* These need the GIL. */
  bool (*is_watched)(void);              /* by a tracer, transform or mode, or a checkpoint */
  handle (*borrow)(PyObject *object);    /* NULL unless it is of PyTorch's own two classes */
  PyObject *(*to_python)(handle tensor); /* a new reference */
  void (*raise)(void);                   /* why `increment` or `record` failed */
} host;

typedef enum outcome {
  DONE,
  DECLINED, /* and nothing has changed. Python knows what to do, or says what is wrong */
  FAILED
} outcome;

/* What node.cpp may call. */
typedef struct call_path {
  /* Runs a kernel as an operator, which may change no argument. */
  outcome (*operate)(const host *, const void *kernel, const value *arguments, int count,
                     bool may_record, handle *outputs);
  /* A first-order backward pass. `wanted` has a bit for each input. */
  outcome (*derive)(const host *, const tape *, unsigned wanted, const handle *saved,
                    const handle *arrived, handle *gradients);
} call_path;

#endif
