/* The tensor cores' product, which has one shape in bytes for every type: 16 rows by 8 columns,
 * 32 bytes deep. Lane 4 * g + t holds 8 bytes of rows g and g + 8, and the same 8 of column g. It
 * gets the sums (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1). */
#pragma once

#include "cuda/arch/storage.cuh"

namespace tt {

template <trimtab_dtype TYPE, bool TENSOR_CORES = true> struct Arithmetic : Storage<TYPE> {
  using real = typename Storage<TYPE>::real;
  static constexpr trimtab_dtype DTYPE = TYPE;
  static constexpr bool USES_TENSOR_CORES = TENSOR_CORES;
  static constexpr bool IS_TF32 = TYPE == TRIMTAB_FLOAT32 && TENSOR_CORES;

  static TT_DEVICE Vector fragment(uint2 upper_row, uint2 lower_row) {
    return TYPE == TRIMTAB_FLOAT64 ? Vector{upper_row.x, upper_row.y, lower_row.x, lower_row.y}
                                   : Vector{upper_row.x, lower_row.x, upper_row.y, lower_row.y};
  }

  /* The tensor cores themselves would truncate. */
  static TT_DEVICE unsigned rounded(unsigned word) {
    if constexpr (IS_TF32) {
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
    }
    return word;
  }

  static TT_DEVICE Vector rounded(Vector c) {
    return {rounded(c.x), rounded(c.y), rounded(c.z), rounded(c.w)};
  }

  static TT_DEVICE void multiply_add(real (&sums)[4], Vector a, uint2 b) {
#define TT_MMA(shape, type)                                                                        \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32"                               \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                            \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                 \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
    if constexpr (TYPE == TRIMTAB_FLOAT16) {
      TT_MMA("m16n8k16", "f16");
    } else if constexpr (TYPE == TRIMTAB_BFLOAT16) {
      TT_MMA("m16n8k16", "bf16");
    } else if constexpr (TYPE == TRIMTAB_FLOAT32) {
      TT_MMA("m16n8k8", "tf32");
    } else {
      const double rows[] = {bits_as<double>(uint2{a.x, a.y}), bits_as<double>(uint2{a.z, a.w})};
#pragma unroll
      for (int i = 0; i < 2; i++) {
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+d"(sums[2 * i]), "+d"(sums[2 * i + 1])
            : "d"(rows[i]), "d"(bits_as<double>(b)));
      }
    }
#undef TT_MMA
  }
};

/* Each run of eight lanes gives the rows of one matrix, of eight by eight 16-bit elements. */
template <bool TRANSPOSES> TT_DEVICE void read_matrices(unsigned row, unsigned (&words)[4]) {
#define TT_LDMATRIX(form)                                                                          \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];"          \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])                    \
               : "r"(row)                                                                          \
               : "memory")
  if constexpr (TRANSPOSES) {
    TT_LDMATRIX(".trans");
  } else {
    TT_LDMATRIX("");
  }
#undef TT_LDMATRIX
}

} // namespace tt
