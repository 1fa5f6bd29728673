/* The units in which a GPU's L2 moves and keeps data. */
#ifndef TT_PLAN_GPU_CACHE_H
#define TT_PLAN_GPU_CACHE_H

enum { TT_SECTOR_BYTES = 32, TT_LINE_BYTES = 128 };

#endif
