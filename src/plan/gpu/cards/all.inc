#include "plan/gpu/cards/sm90.inc"
