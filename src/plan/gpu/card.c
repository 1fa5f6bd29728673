#include "plan/gpu/card.h"

#include "core/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const tt_costs *tt_costs_for(int capability) {
  static const tt_costs CARDS[] = {
#include "plan/gpu/cards/all.inc"
  };
  const tt_costs *nearest = CARDS;
  for (const tt_costs *each = CARDS; each < CARDS + sizeof CARDS / sizeof *CARDS; each++) {
    if (abs(each->capability - capability) < abs(nearest->capability - capability)) {
      nearest = each;
    }
  }
  return nearest;
}

enum { KNOB_COUNT = sizeof(tt_knobs) / sizeof(int), MOST_WORDS = 6 };

#define METHODS                                                                                    \
  { "pipelined", "warp", "register", "elementwise" }

/* In the order of tt_knobs. One with no words takes a number. */
static const struct knob {
  const char *name, *words[MOST_WORDS];
} KNOBS[KNOB_COUNT] = {{"kernel", METHODS},
                       {"without", METHODS},
                       {"variant", {"general", "aligned", "fast"}},
                       {"activation", {"own", "wider"}},
                       {"scope", {"block", "cluster", "flagged", "grid", "stepwise"}},
                       {"split", {"no", "three", "two"}},
                       {"apart", {"no", "yes"}},
                       {.name = "tile"},
                       {.name = "lanes"},
                       {.name = "parts"},
                       {.name = "slots"},
                       {.name = "stages"}};

static bool is_word(const char *word, const char *text, size_t length) {
  return strlen(word) == length && strncmp(word, text, length) == 0;
}

/* 0 if the text is none of the knob's values. */
static int value_of(const struct knob *knob, const char *text, size_t length) {
  for (int i = 0; knob->words[i]; i++) {
    if (is_word(knob->words[i], text, length)) {
      return i + 1;
    }
  }
  char *end = NULL;
  const long number = strtol(text, &end, 10);
  return !knob->words[0] && end == text + length && number > 0 && number <= INT32_MAX ? (int)number
                                                                                      : 0;
}

trimtab_status tt_gpu_read_request(const char *text, tt_gpu *gpu) {
  int values[KNOB_COUNT] = {0};
  gpu->logs = gpu->logs_candidates = false;
  for (size_t length = 0; *text; text += length + (text[length] == ',')) {
    length = strcspn(text, ",");
    const size_t name = strcspn(text, ":,");
    const bool asks_for_all = is_word("log:all", text, length);
    bool is_known = asks_for_all || is_word("log", text, length);
    gpu->logs |= is_known;
    gpu->logs_candidates |= asks_for_all;
    for (int i = 0; i < KNOB_COUNT && name < length; i++) {
      if (is_word(KNOBS[i].name, text, name)) {
        values[i] = value_of(&KNOBS[i], text + name + 1, length - name - 1);
        is_known = values[i] != 0;
      }
    }
    if (!is_known) {
      return TT_INVALID("TRIMTAB_GPU_PLAN: \"%.*s\" is neither log nor a setting such as lanes:64",
                        (int)length, text);
    }
  }
  memcpy(&gpu->forced, values, sizeof values);
  return TRIMTAB_OK;
}

void tt_log_knobs(const tt_knobs *knobs) {
  int values[KNOB_COUNT];
  memcpy(values, knobs, sizeof values);
  const char *separator = " -> ";
  for (int i = 0; i < KNOB_COUNT; i++) {
    if (values[i] > 0) {
      fprintf(stderr, "%s%s:", separator, KNOBS[i].name);
      KNOBS[i].words[0] ? fputs(KNOBS[i].words[values[i] - 1], stderr)
                        : fprintf(stderr, "%d", values[i]);
      separator = ",";
    }
  }
  fputc('\n', stderr);
}

static int count_differences(const tt_knobs *forced, const tt_knobs *candidate) {
  if (forced->scope != 0 && candidate->scope == 0) {
    return 0; /* the setting is for a scan */
  }
  int wanted[KNOB_COUNT], own[KNOB_COUNT], count = 0;
  memcpy(wanted, forced, sizeof wanted);
  memcpy(own, candidate, sizeof own);
  for (int i = 0; i < KNOB_COUNT; i++) {
    count += wanted[i] != 0 && own[i] != 0 && wanted[i] != own[i];
  }
  return count + (forced->kernel != 0 && forced->kernel == candidate->without);
}

double tt_predict(const tt_gpu *gpu, tt_model model, const void *terms, tt_knobs knobs) {
  const double *amount = terms, *cost = model.costs, longer_than_any = 1e9;
  const size_t count = model.bytes / sizeof(double);
  double time = 0;
  for (size_t i = 0; i < count; i++) {
    time += amount[i] * cost[i];
  }
  if (gpu->logs_candidates) {
    fprintf(stderr, "trimtab: candidate %s", model.name);
    const char *name = model.term_names;
    for (size_t i = 0, length = 0; i < count; i++, name += length + 1) {
      length = strcspn(name, " ");
      fprintf(stderr, " %.*s=%.6g*%.6g", (int)length, name, amount[i], cost[i]);
    }
    tt_log_knobs(&knobs);
  }
  return time + longer_than_any * count_differences(&gpu->forced, &knobs);
}
