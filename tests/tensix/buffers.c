/* The rules of the circular buffers. */
#include "core.h"

static const char *const names[BUFFER_COUNT] = {"INPUTS", "STATES_IN", "OUTPUTS", "STATES_OUT",
                                                "COPIES", "CARRY",     "WORK"};

static const tensix_report *report_of(const processor *p)
{
    return (const tensix_report *)(p->core->l1 + MAIL(report));
}

static void check_end(processor *p, tensix_buffer b, bool produces)
{
    if (p->role != (produces ? ends_of(b).producer : ends_of(b).consumer))
        fault(p, "a second %s on %s", produces ? "producer" : "consumer", names[b]);
}

static void check_page(processor *p, tensix_buffer b, uint32_t page, bool writes)
{
    const uint32_t pushed = report_of(p)->pushed[b], popped = report_of(p)->popped[b];
    const bool turn = page == ((writes ? pushed : popped) - p->core->first_pages[b]) % PAGES;
    if (writes && (!turn || pushed - popped == PAGES))
        fault(p, "an overrun of %s", names[b]);
    if (!writes && (!turn || pushed == popped))
        fault(p, "a read of %s before its page came", names[b]);
}

uint8_t *use_l1(processor *p, uint32_t address, uint32_t bytes, bool writes)
{
    if (!writes && address >= CONSTANTS_AT && address + bytes <= BUFFERS_AT)
        return p->core->l1 + address;
    tensix_placement placement;
    place_buffers(&placement,
                  (descriptor *)(p->core->l1 + slot_address(report_of(p)->done[WRITER])));
    tensix_buffer b = 0;
    while (b < BUFFER_COUNT && address >= placement.starts[b + 1])
        b++;
    if (b == BUFFER_COUNT || address < BUFFERS_AT)
        fault(p, "a use of L1 at %#x, outside the buffers", address);

    const uint32_t offset = address - placement.starts[b], size = placement.sizes.page_bytes[b];
    check_end(p, b, writes);
    if (offset % size + bytes > size)
        fault(p, "an overrun of a page of %s", names[b]);
    if (b < CIRCULAR_COUNT)
        check_page(p, b, offset / size, writes);
    p->unfinished |= 1u << b;
    return p->core->l1 + address;
}

void check_report(processor *p, uint32_t address, uint32_t value)
{
    const tensix_report *r = report_of(p);
    for (tensix_buffer b = 0; b < CIRCULAR_COUNT; b++) {
        const bool pushes = address == MAIL(report.pushed) + 4 * b;
        if (pushes || address == MAIL(report.popped) + 4 * b) {
            check_end(p, b, pushes);
            if (p->unfinished >> b & 1)
                fault(p, "an early release of a page of %s", names[b]);
            if ((pushes ? value - r->popped[b] : r->pushed[b] - value) > PAGES)
                fault(p, "an overrun of %s", names[b]);
        }
        if (address == MAIL(report.done[WRITER])) {
            if (r->pushed[b] != r->popped[b])
                fault(p, "pages of %s left over", names[b]);
            p->core->first_pages[b] = r->pushed[b];
        }
    }
}
