/* Records a forward pass, and runs its backward pass. The two tables are linked by their names. */
#include "torch/family.h"

#include <stdio.h>
#include <string.h>

void begin_kernel(kernel *k, const tt_pass *pass) {
  k->pass = pass;
  snprintf(k->label, sizeof k->label, "trimtab::%s", pass->name);
  k->stacked = tt_find_row(pass, "mean");
  k->takes_any_dtype = pass->description == &tt_binary_struct;
  for (int row = 0; row < pass->count; row++) {
    k->takes_any_dtype |= (pass->rows[row].use & TT_ANY_DTYPE) != 0;
  }
}

static void link_rows(const family *f, row_link *links, const char *prefix) {
  for (char name[32]; links->name; links++) {
    snprintf(name, sizeof name, "%s%s", prefix, links->name);
    links->forward = tt_find_row(f->forward_pass, links->name);
    links->backward =
        tt_find_row(f->backward_pass, links->backward_name ? links->backward_name : name);
  }
}

void link_families(void) {
  for (family *f = families; f < families + FAMILIES; f++) {
    link_rows(f, f->inputs, "d");
    link_rows(f, f->outputs, "d");
    link_rows(f, f->saved, "");
    begin_kernel(&f->backward, f->backward_pass);
    f->backward.family = f;
  }
}

const family *find_family(const char *name) {
  const family *f = families;
  while (f < families + FAMILIES && strcmp(f->name, name) != 0) {
    f++;
  }
  return f < families + FAMILIES ? f : NULL;
}

bool is_usual(call *c, bool is_operator) {
  for (int row = 0; row < c->request.pass->count; row++) {
    if (c->tensors[row] && !(c->views[row].data && tt_is_float(c->views[row].dtype))) {
      return false;
    }
  }
  return view_at(c, 0) && c->kernel->family->is_usual(c, is_operator);
}

void amend(call *c) {
  if (c->kernel->family->amend) {
    c->kernel->family->amend(c);
  }
}

unsigned prepare_to_record(call *c) {
  const family *f = c->kernel->family;
  unsigned needed = 0;
  for (int i = 0; f->inputs[i].name; i++) {
    needed |= c->tensors[i] && c->host->is_recorded(c->tensors[i]) ? bit(i) : 0;
  }
  for (const row_link *output = f->outputs; needed && output->name; output++) {
    c->wanted |= bit(output->forward);
  }
  for (const row_link *saved = f->saved; needed && saved->name; saved++) {
    c->wanted |= f->forward_pass->rows[saved->forward].use & TT_WRITTEN ? bit(saved->forward) : 0;
  }
  return needed;
}

static void remember(const call *c, int row, tape *to) {
  const trimtab_tensor *view = view_at(c, row);
  trimtab_tensor *layout = &to->layouts[row];
  layout->size = view->size, layout->dtype = view->dtype, layout->rank = view->rank;
  memcpy(layout->shape, view->shape, (size_t)view->rank * sizeof *view->shape);
  memcpy(layout->strides, view->strides, (size_t)view->rank * sizeof *view->strides);
  if (!c->tensors[row]) {
    to->numbers[row].type = c->numbers[row].type;
    to->numbers[row].whole = c->numbers[row].whole;
  }
  to->given |= bit(row);
}

bool record_call(call *c, unsigned needed) {
  const family *f = c->kernel->family;
  recording made;
  memset(&made, 0, sizeof made);
  made.tape.family = (int)(f - families);
  memcpy(made.tape.options, &c->request.options, sizeof c->request.options);
  for (int i = 0; f->inputs[i].name; i++, made.tape.inputs++) {
    made.input[i] = c->tensors[i];
    if (view_at(c, i)) {
      remember(c, i, &made.tape);
    }
  }
  made.tape.kept = made.tape.given;
  for (int i = 0; f->saved[i].name; i++, made.saved_count++) {
    made.saved[i] = c->tensors[f->saved[i].forward];
  }
  for (int i = 0; f->outputs[i].name; i++, made.outputs++) {
    made.output[i] = c->tensors[f->outputs[i].forward];
  }
  f->trim(c, needed, &made);
  if (c->wants_twin &&
      !(c->twin = made.output[made.outputs - 1] = c->host->detach(made.output[0]))) {
    return false;
  }
  while (made.outputs > 1 && !made.output[made.outputs - 1]) {
    made.outputs--;
  }
  return !made.output[0] || c->host->record(&made);
}

static bool is_number(const value *given) {
  return given->type == WHOLE || given->type == FRACTION;
}

static bool set_inputs(derivation *d, const family *f, const handle *saved) {
  call *c = &d->call;
  bool is_plain = true;
  for (int i = 0; f->saved[i].name; i++) {
    const int row = f->saved[i].forward;
    if (saved[i]) {
      is_plain &= set_tensor(c, f->saved[i].backward, saved[i]);
    } else if (row < 2 && is_number(&d->tape->numbers[row]) && (d->tape->kept & bit(row))) {
      set_number(c, f->saved[i].backward, &d->tape->numbers[row]);
    }
  }
  for (int i = 0; f->outputs[i].name; i++) {
    is_plain &= !d->arrived[i] || set_tensor(c, f->outputs[i].backward, d->arrived[i]);
  }
  return is_plain;
}

static bool run_backward(derivation *d, const family *f) {
  call *c = &d->call;
  const trimtab_tensor *layouts = d->tape->layouts;
  for (int i = 0; f->inputs[i].name; i++) {
    const int row = d->rows[i], like = tt_like_row(f->backward_pass, row);
    c->wanted |= d->wanted & bit(i) ? bit(row) : 0;
    if ((d->wanted & bit(i)) && (like < 0 || !view_at(c, like))) {
      const bool is_full = have_one_shape(&layouts[i], layouts);
      const trimtab_tensor *guide = f->gradients_keep_layouts ? &layouts[i] : layouts;
      c->views[row] = layouts[i];
      tt_set_strides(&c->views[row], &guide, f->gradients_keep_layouts || is_full);
      c->shaped |= bit(row);
    }
  }
  if (run_call(c)) {
    return false;
  }
  for (int i = 0; f->inputs[i].name; i++) {
    if ((d->wanted & bit(i)) && c->tensors[d->rows[i]]) {
      d->gradients[i] = c->host->retain(c->tensors[d->rows[i]]);
    }
  }
  return true;
}

outcome derive(const host *lender, const tape *recorded, unsigned wanted, const handle *saved,
               const handle *arrived, handle *gradients) {
  const family *f = &families[recorded->family];
  derivation d;
  d.tape = recorded, d.wanted = wanted, d.arrived = arrived, d.gradients = gradients;
  for (int i = 0; f->inputs[i].name; i++) {
    d.rows[i] = f->inputs[i].backward;
  }
  memset((void *)gradients, 0, MOST_RECORDED * sizeof *gradients);
  begin_call(&d.call, lender, &f->backward);
  memcpy(&d.call.request.options, recorded->options, sizeof d.call.request.options);
  const bool is_done =
      set_inputs(&d, f, saved) && f->shorten(&d) && (!d.wanted || run_backward(&d, f));
  end_call(&d.call, NULL);
  for (int i = 0; !is_done && i < MOST_RECORDED; i++) {
    if (gradients[i]) {
      lender->release(gradients[i]);
    }
  }
  return is_done ? DONE : DECLINED;
}
