/* The calls of gander/kernels.h on a runtime that has a GPU. The arguments are valid. */
#pragma once

#include "gpu/gpu.h"

gander_status gander_conv_on_gpu(gander_gpu *gpu, gander_conv_args args, gander_error *error);
gander_status gander_delta_on_gpu(gander_gpu *gpu, gander_delta_args args, bool replays,
                                  gander_error *error);
gander_status gander_cache_write_on_gpu(gander_gpu *gpu, gander_cache_write_args args,
                                        gander_error *error);
/* Plans, and makes room. */
gander_status gander_reserve_on_gpu(gander_plan *plan, gander_gpu *gpu, gander_attention_args args,
                                    gander_error *error);
gander_status gander_attention_on_gpu(gander_gpu *gpu, gander_attention_args args,
                                      gander_error *error);
