/* The formulas of the family whose header is TT_FAMILY_HEADER, on one number for each thread. */
#pragma once

#include "cuda/arch/lane.cuh"

namespace tt {
namespace {

template <class real> struct Family {
  using lane = real;
  static constexpr bool IS_WHOLE = std::is_integral_v<real>;
  TT_FORMULA lane lane_of(real value) { return value; }
  TT_FORMULA lane lane_lowest() { return lowest<real>(); }
#include TT_FAMILY_HEADER
};

} // namespace
} // namespace tt
