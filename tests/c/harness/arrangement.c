#include "harness/arrangement.h"

void text_add_tensors(text *to, const char *const *names, const char *label, uint64_t tensors) {
  const char *separator = "=";
  text_add(to, "%s%s", tensors ? " " : "", tensors ? label : "");
  for (int tensor = 0; tensors >> tensor; tensor++) {
    if (tensors & BIT(tensor)) {
      text_add(to, "%s%s", separator, names[tensor]);
      separator = ",";
    }
  }
}

void text_add_views(text *to, const char *const *names, const view *views, uint64_t tensors) {
  for (view v = TIDY + 1; v < VIEWS; v++) {
    uint64_t with_view = 0;
    for (int tensor = 0; tensors >> tensor; tensor++) {
      with_view |= views[tensor] == v ? tensors & BIT(tensor) : 0;
    }
    text_add_tensors(to, names, view_name(v), with_view);
  }
}

void text_add_arrangement(text *to, const family *f, const arrangement *a) {
  if (a->in_place) {
    text_add(to, " in-place-%d", a->in_place);
  }
  text_add_tensors(to, f->names, "absent", a->absent);
  text_add_views(to, f->names, a->views, (BIT(f->tensors) - 1) & ~a->absent);
}

void arrangement_set_views(arrangement *a, const family *f, uint64_t tensors, view v) {
  for (const family_pass *p = f->passes; p < f->passes + PASSES && !view_is_writable(v); p++) {
    tensors &= ~p->outputs;
  }
  for (int tensor = 0; tensor < f->tensors; tensor++) {
    a->views[tensor] = tensors & BIT(tensor) ? v : a->views[tensor];
  }
}

arrangement arrangement_draw(sampler *s, const family *f, uint64_t optional) {
  arrangement a = {.in_place = one_in(s, 3) ? 1 + random_below(&s->random, 5) : 0};
  for (int tensor = 0; tensor < f->tensors; tensor++) {
    if (optional & BIT(tensor) && one_in(s, 6)) {
      a.absent |= BIT(tensor);
    } else if (one_in(s, 4)) {
      arrangement_set_views(&a, f, BIT(tensor), (view)random_below(&s->random, VIEWS));
    }
  }
  return a;
}

static bool can_take_place(const argument *output, const argument *input) {
  return input->name && view_is_writable(input->view) &&
         input->values.dtype == output->values.dtype &&
         shape_equal(&input->values.shape, &output->values.shape);
}

static void put_outputs_over_inputs(call *c, uint64_t outputs, uint64_t inputs, int choice) {
  for (int tensor = 0; outputs >> tensor; tensor++) {
    argument *output = &c->arguments[tensor];
    int fitting[MAX_ARGUMENTS], count = 0;
    for (int input = 0; outputs & BIT(tensor) && output->name && inputs >> input; input++) {
      if (inputs & BIT(input) && can_take_place(output, &c->arguments[input])) {
        fitting[count++] = input;
      }
    }
    if (count > 0) {
      output->in_place = true;
      output->overwrites = fitting[(choice - 1) % count];
      inputs &= ~BIT(output->overwrites);
    }
  }
}

call arranged_call(worker *w, const family *f, int which_pass, const arrangement *a,
                   const array *tensors, uint64_t full) {
  const family_pass *p = &f->passes[which_pass];
  call made = {.name = p->name, .invoke = p->invoke};
  for (int tensor = 0; tensor < f->tensors; tensor++) {
    const array *values = &tensors[tensor];
    argument *given = &made.arguments[tensor];
    if (BIT(tensor) & (p->inputs | p->outputs) & ~a->absent) {
      *given = (argument){.name = f->names[tensor], .values = *values, .view = a->views[tensor]};
    }
    if (!given->name || BIT(tensor) & p->inputs) {
      continue;
    }
    if (dtype_is_float(values->dtype)) {
      given->expected = worker_take(w, (size_t)shape_count(&values->shape) * sizeof(sized));
    } else {
      given->exact = worker_array(w, values->dtype, values->shape);
    }
  }
  if (a->in_place) {
    put_outputs_over_inputs(&made, p->outputs & full, p->inputs & full, a->in_place);
  }
  return made;
}
