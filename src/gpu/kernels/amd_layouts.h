/* The shape of the AMD matrix instruction that a build is for. RUN is how many neighbouring
 * columns a lane holds. */
#pragma once

#if defined(WMMA_16X16X32)
#define WAVE 32U
#define RUN 8U
#else
#define WAVE 64U
#define RUN 4U
#endif

#if defined(MFMA_32X32X8) || defined(MFMA_32X32X16)
#define TILE 32U
#else
#define TILE 16U
#endif

#if defined(MFMA_16X16X16)
#define DEPTH 16U
#else
#define DEPTH 32U
#endif
