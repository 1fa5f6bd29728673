/* Clusters, from compute capability 9.0 on: barriers, distributed shared memory and mbarriers. */
#pragma once

#include "cuda/arch/pdl.cuh"

namespace tt {

TT_DEVICE void cluster_sync() {
  TT_HOPPER_ASM("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

/* Says that this thread has finished reading its peers' memory; cluster_wait hears that of all. */
TT_DEVICE void cluster_leave() { TT_HOPPER_ASM("barrier.cluster.arrive.relaxed;" ::: "memory"); }
TT_DEVICE void cluster_wait() { TT_HOPPER_ASM("barrier.cluster.wait;" ::: "memory"); }

template <class T> TT_DEVICE T *in_peer(T *own, [[maybe_unused]] int peer) {
  TT_HOPPER_ASM("mapa.u64 %0, %0, %1;" : "+l"(own) : "r"(peer));
  return own;
}

TT_DEVICE unsigned address_in_peer(unsigned own, [[maybe_unused]] int peer) {
  TT_HOPPER_ASM("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(own) : "r"(peer));
  return own;
}

/* An mbarrier that opens once a given number of bytes has arrived from the cluster. Unlike
 * cluster_sync it has no fence, and so does not wait for this block's stores to drain. */
struct Mbarrier {
  unsigned address;

  TT_DEVICE void initialise() const {
    TT_HOPPER_ASM("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(address) : "memory");
  }
  TT_DEVICE void expect([[maybe_unused]] int bytes) const {
    TT_HOPPER_ASM("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address),
                  "r"(bytes)
                  : "memory");
  }
  TT_DEVICE Mbarrier of_peer(int peer) const { return {address_in_peer(address, peer)}; }
  /* Writes `value` in the shared memory of this mbarrier's block, and counts it here. */
  template <class T>
  TT_DEVICE void st_async([[maybe_unused]] unsigned to, [[maybe_unused]] T value) const {
#define TT_DELIVER "st.async.shared::cluster.mbarrier::complete_tx::bytes"
    if constexpr (sizeof(T) == 4) {
      TT_HOPPER_ASM(TT_DELIVER ".b32 [%0], %2, [%1];" ::"r"(to), "r"(address),
                    "r"(bits_as<unsigned>(value))
                    : "memory");
    } else if constexpr (sizeof(T) == 8) {
      TT_HOPPER_ASM(TT_DELIVER ".b64 [%0], %2, [%1];" ::"r"(to), "r"(address),
                    "l"(bits_as<uint64_t>(value))
                    : "memory");
    } else {
      TT_HOPPER_ASM(TT_DELIVER ".v4.b32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(to), "r"(address),
                    "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
                    : "memory");
    }
#undef TT_DELIVER
  }
  /* The same, to where `own` lies in a peer. */
  template <class real> TT_DEVICE void send(int peer, real *own, real value) const {
    of_peer(peer).st_async(address_in_peer(shared_address(own), peer), value);
  }
  /* The bytes come from other blocks, so the wait acquires at the cluster's scope. From CUDA 12.8
   * on it can acquire shared memory alone, which spares it from invalidating L1. */
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define TT_WAIT_ORDER "relaxed"
#define TT_WAIT_FENCE "fence.acquire.sync_restrict::shared::cluster.cluster;"
#else
#define TT_WAIT_ORDER "acquire"
#define TT_WAIT_FENCE ""
#endif
  TT_DEVICE void wait([[maybe_unused]] int parity) const {
    for (unsigned is_open = 0; !is_open;) {
      is_open = 1;
      TT_HOPPER_ASM("{ .reg .pred open;"
                    "mbarrier.try_wait.parity." TT_WAIT_ORDER
                    ".cluster.shared::cta.b64 open, [%1], %2;"
                    "selp.u32 %0, 1, 0, open; }"
                    : "=r"(is_open)
                    : "r"(address), "r"(parity)
                    : "memory");
    }
    TT_HOPPER_ASM(TT_WAIT_FENCE ::: "memory");
  }
#undef TT_WAIT_ORDER
#undef TT_WAIT_FENCE
};

} // namespace tt
