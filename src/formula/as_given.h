/* For a family whose inputs and sums are used as they are. */

TT_FORMULA void formula_prepare(tt_form form, const lane *input, const lane *parameter) {
  (void)form, (void)input, (void)parameter;
}

TT_FORMULA void formula_weigh(tt_form form, const void *k, const lane *parameter,
                              const lane *coefficient, const lane *sums) {
  (void)form, (void)k, (void)parameter, (void)coefficient, (void)sums;
}
