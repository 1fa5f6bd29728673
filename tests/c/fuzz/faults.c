#include "fuzz/faults.h"

#include <float.h>
#include <string.h>

typedef enum fault_kind {
  EXTENT,
  EXTENT_EVERYWHERE,
  STRIDE,
  RANK,
  DTYPE,
  DTYPE_EVERYWHERE,
  DEVICE,
  ABSENT,
  PRESENT,
  NO_DATA,
  SHIFT,
  OVERLAP,
  ELEMENT,
  OPTION_32_BITS,
  OPTION_64_BITS,
  OPTION_FRACTION,
  WORKSPACE,
  FAULT_KINDS
} fault_kind;

/* Small numbers, and those beside the powers of two at which something overflows. */
static int64_t edge_number(uint8_t choice) {
  static const int powers[] = {5, 6, 8, 12, 15, 16, 20, 24, 30, 31, 32, 40, 47, 48, 62, 63};
  if (choice < 128) {
    return choice % 32 - 10;
  }
  const uint64_t near = (UINT64_C(1) << powers[choice / 8 % 16]) + 1 - choice % 4;
  return (int64_t)(choice / 4 % 2 ? -near : near);
}

static double edge_fraction(uint8_t choice) {
  static const double sizes[] = {0, DBL_TRUE_MIN, 1e-40,  1e-20,   0.5,      1,
                                 3, 1e20,         0x1p63, DBL_MAX, INFINITY, NAN};
  return (choice % 2 ? -1 : 1) * sizes[choice / 2 % COUNT_OF(sizes)];
}

static spoiled_tensor tensor_of(const call *c, int index) {
  const argument *a = &c->arguments[index];
  const shape *s = &a->values.shape;
  spoiled_tensor t = {.is_present = a->name != NULL,
                      .is_read = a->values.data != NULL,
                      .is_written = a->expected || a->exact.data,
                      .tensor = trimtab_dense(NULL, a->values.dtype, s->rank, s->extents),
                      .values = a->values,
                      .home = a->in_place ? a->overwrites : index,
                      .odd_element = -1};
  const argument *owner = &c->arguments[t.home];
  if (t.is_present) {
    const placement p = view_place(owner->view, owner->channels_last, s);
    memcpy(t.tensor.strides, p.strides, sizeof p.strides);
  }
  return t;
}

/* The first that is present, from `choice` on. */
static int present_tensor(const spoiled_call *s, int choice) {
  for (int i = 0; i < MAX_ARGUMENTS && !s->tensors[choice % MAX_ARGUMENTS].is_present; i++) {
    choice++;
  }
  return choice % MAX_ARGUMENTS;
}

/* Tensors that agreed on an extent still do, so this reaches valid calls of any size. */
static void resize_everywhere(spoiled_call *s, int64_t from, int64_t to) {
  for (int i = 0; i < MAX_ARGUMENTS; i++) {
    trimtab_tensor *t = &s->tensors[i].tensor;
    for (int axis = 0; axis < t->rank && t->rank <= TRIMTAB_MAX_RANK; axis++) {
      if (t->shape[axis] == from) {
        t->shape[axis] = to;
        const trimtab_tensor dense = trimtab_dense(NULL, t->dtype, t->rank, t->shape);
        memcpy(t->strides, dense.strides, sizeof dense.strides);
      }
    }
  }
}

static void retype_everywhere(spoiled_call *s, trimtab_dtype from, trimtab_dtype to) {
  for (int i = 0; i < MAX_ARGUMENTS; i++) {
    trimtab_dtype *dtype = &s->tensors[i].tensor.dtype;
    *dtype = *dtype == from ? to : *dtype;
  }
}

static void set_option(spoiled_call *s, const random_cases *family, int where, const void *value,
                       size_t bytes) {
  memcpy(s->operation + (size_t)where * bytes % family->operation_bytes, value, bytes);
  for (int i = 0; i < MAX_ARGUMENTS; i++) {
    s->tensors[i].is_written |= (family->updated & BIT(i)) != 0;
  }
  for (size_t at = family->first_bool; at <= family->last_bool; at++) {
    s->operation[at] &= 1; /* any other bool would be the caller's undefined behaviour */
  }
}

static void apply(spoiled_call *s, const random_cases *family, fault f) {
  spoiled_tensor *target = &s->tensors[present_tensor(s, f.tensor)];
  trimtab_tensor *t = &target->tensor;
  const int axis = f.where % TRIMTAB_MAX_RANK;
  const int64_t number = edge_number(f.value);
  switch ((fault_kind)(f.kind % FAULT_KINDS)) {
  case EXTENT:
    t->shape[axis] = number;
    break;
  case EXTENT_EVERYWHERE:
    resize_everywhere(s, t->shape[axis], number);
    break;
  case STRIDE:
    t->strides[axis] = number;
    break;
  case RANK:
    t->rank = (int32_t)number;
    break;
  case DTYPE:
    t->dtype = (trimtab_dtype)number;
    break;
  case DTYPE_EVERYWHERE:
    retype_everywhere(s, t->dtype, (trimtab_dtype)(f.value % (TRIMTAB_INT8 + 1)));
    break;
  case DEVICE:
    t->device = (trimtab_device){(trimtab_device_type)(f.where % 3), (int32_t)number};
    break;
  case ABSENT:
    target->is_present = false;
    break;
  case PRESENT: { /* as a copy of another, and perhaps an output */
    spoiled_tensor copy = *target;
    copy.home = f.where % MAX_ARGUMENTS;
    copy.is_read = copy.is_written = true;
    s->tensors[copy.home] = copy;
    break;
  }
  case NO_DATA:
    target->has_no_data = true;
    break;
  case SHIFT:
    target->shift = f.value;
    break;
  case OVERLAP:
    target->home = s->tensors[present_tensor(s, f.where)].home;
    break;
  case ELEMENT:
    target->odd_element = f.where;
    target->odd_value = number;
    break;
  case OPTION_32_BITS:
    set_option(s, family, f.where, &(int32_t){(int32_t)number}, sizeof(int32_t));
    break;
  case OPTION_64_BITS:
    set_option(s, family, f.where, &number, sizeof number);
    break;
  case OPTION_FRACTION:
    set_option(s, family, f.where, &(double){edge_fraction(f.value)}, sizeof(double));
    break;
  default:
    s->workspace_shortage = (size_t)number;
  }
}

void spoil_call(spoiled_call *s, const call *original, const random_cases *family,
                const fault *faults, int count) {
  *s = (spoiled_call){.name = original->name, .invoke = original->invoke};
  memcpy(s->operation, original->operation, family->operation_bytes);
  for (int i = 0; i < MAX_ARGUMENTS; i++) {
    s->tensors[i] = tensor_of(original, i);
  }
  for (int i = 0; i < count; i++) {
    apply(s, family, faults[i]);
  }
}
