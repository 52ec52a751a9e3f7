/* Where the engine's K/V pages lie.
 *
 * Memory is a quarter faster in runs of 100 KiB than in one head's page. So keys, values and their
 * scales are each [head][run][layer][RUN_PAGES], and a sequence's next page usually follows its
 * last. Layers are inside runs so that a short context touches few huge pages. */
#include "backend/cpu/internal.h"

#define RUN_PAGES ((size_t)16)

/* Of one head, over all layers. */
static size_t head_pages(const gander_backend_shape *shape)
{
    return round_up(shape->pages, RUN_PAGES) * shape->attention.layers;
}

size_t gander_cpu_cache_size(const gander_backend_shape *shape)
{
    return head_pages(shape) * attention_layer_bytes(&shape->attention);
}

int32_t gander_cpu_table_entry(const cpu_backend *cpu, uint32_t page)
{
    return (int32_t)(page / RUN_PAGES * RUN_PAGES * cpu->shape.attention.layers + page % RUN_PAGES);
}

static gander_paged take_part(gander_arena *arena, const cpu_backend *cpu, size_t layer,
                              gander_dtype type, size_t page_elements)
{
    const size_t head_stride = head_pages(&cpu->shape) * page_elements;
    const void *part =
        gander_arena_take(arena, cpu->shape.attention.kv_heads * head_stride * dtype_bytes(type));
    return (gander_paged){element_at(part, type, layer * RUN_PAGES * page_elements), page_elements,
                          page_elements / PAGE_TOKENS, head_stride};
}

gander_cache gander_cpu_layer_cache(const cpu_backend *cpu, size_t layer)
{
    const gander_attention_shape *a = &cpu->shape.attention;
    gander_cache cache = {
        .type = attention_cache_type(a),
        .pages = head_pages(&cpu->shape) - (a->layers - 1) * RUN_PAGES,
        .page_tokens = PAGE_TOKENS,
        .heads = a->kv_heads,
        .head_size = a->head_size,
        .packed = true,
        .table = cpu->step.table,
        .table_stride = cpu->step.table_stride,
        .lengths = cpu->step.lengths,
    };
    gander_arena arena = {cpu->cache.data};
    cache.keys = take_part(&arena, cpu, layer, cache.type, page_keys(a->head_size));
    cache.values = take_part(&arena, cpu, layer, cache.type, page_values(a->head_size));
    if (a->fp8) {
        cache.key_scales = take_part(&arena, cpu, layer, GANDER_FLOAT32, PAGE_TOKENS);
        cache.value_scales = take_part(&arena, cpu, layer, GANDER_FLOAT32, PAGE_TOKENS);
    }
    return cache;
}

/* Copies each piece of a page from the same piece of another, or else gives it to a porter. */
static void visit_page(const cpu_backend *cpu, uint32_t page, uint32_t from, gander_porter porter)
{
    const size_t target = (size_t)gander_cpu_table_entry(cpu, page),
                 source = (size_t)gander_cpu_table_entry(cpu, from);
    for (size_t layer = 0; layer < cpu->shape.attention.layers; layer++) {
        const gander_cache cache = gander_cpu_layer_cache(cpu, layer);
        const gander_paged parts[] = {cache.keys, cache.values, cache.key_scales,
                                      cache.value_scales};
        for (size_t i = 0; i < COUNT_OF(parts) && parts[i].data; i++) {
            const gander_dtype type = i < 2 ? cache.type : GANDER_FLOAT32;
            const size_t bytes = parts[i].page_stride * dtype_bytes(type);
            for (size_t head = 0; head < cache.heads; head++) {
                void *piece = paged_at(&parts[i], type, target, 0, head);
                if (porter.carry)
                    porter.carry(porter.user, piece, bytes);
                else
                    memcpy(piece, paged_at(&parts[i], type, source, 0, head), bytes);
            }
        }
    }
}

void gander_cpu_page_copy(gander_backend *self, uint32_t to, uint32_t from)
{
    visit_page(cpu_of(self), to, from, (gander_porter){0});
}

gander_status gander_cpu_page_carry(gander_backend *self, uint32_t page, gander_porter porter,
                                    gander_error *error)
{
    (void)error;
    visit_page(cpu_of(self), page, page, porter);
    return GANDER_OK;
}
