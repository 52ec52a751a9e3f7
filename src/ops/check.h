/* The validators of gander/kernels.h, for every back end. They read only their arguments. */
#pragma once

#include "base/status.h"
#include "kernels/operands.h"

gander_status gander_validate_conv(const gander_conv_args *args, gander_error *error);
gander_status gander_validate_delta(const gander_delta_args *args, bool replays,
                                    gander_error *error);
gander_status gander_validate_cache_write(const gander_cache_write_args *args, gander_error *error);
/* With `shapes_only`, no tensor or page is looked at. */
gander_status gander_validate_attention(const gander_attention_args *args, bool shapes_only,
                                        gander_error *error);
