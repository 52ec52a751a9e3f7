/* The processors, the NoC and the host's transport. A transfer only happens once its role looks at
 * the NoC's counter, and a cached word of L1 only changes at a fence. */
#include "core.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "tensix/card/instructions.h"
#include "tensix/card/noc.h"

#define BANK_BYTES ((size_t)64 << 20)
#define SOILED_BYTES ((size_t)1 << 20) /* of each bank, which start out as NaN */

typedef struct model {
    core cores[MODEL_CORES];
    uint8_t banks[MODEL_BANKS][BANK_BYTES];
    atomic_flag claimed;
    _Atomic(const char *) fault;
    char message[256];
} model;

static _Thread_local processor *self;

static _Noreturn void stop(processor *p)
{
    pthread_mutex_unlock(&p->core->lock);
    pthread_exit(NULL);
}

void fault(processor *p, const char *format, ...)
{
    static const char *const roles[] = {"the reader", "compute", "the writer"};
    model *m = p->core->model;
    if (!atomic_flag_test_and_set(&m->claimed)) {
        const size_t used =
            (size_t)snprintf(m->message, sizeof m->message, "%s made ", roles[p->role]);
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(m->message + used, sizeof m->message - used, format, arguments);
        va_end(arguments);
        m->fault = m->message;
    }
    stop(p);
}

static uint32_t roll(processor *p, uint32_t sides)
{
    return (uint32_t)(random_next(&p->random) % sides);
}

/* Lets the other roles in, and now and then lets them get far ahead. */
static void dawdle(processor *p)
{
    pthread_mutex_unlock(&p->core->lock);
    if (!roll(p, 128))
        usleep(roll(p, 300));
    pthread_mutex_lock(&p->core->lock);
    if (p->core->stopping)
        stop(p);
}

/* ---- The NoC ---- */

static void start_request(processor *p)
{
    const bool writes = p->registers[NOC_CTRL / 4] & NOC_CMD_WR;
    const uint32_t *here = p->registers + (writes ? NOC_TARG_ADDR_LO : NOC_RET_ADDR_LO) / 4;
    const uint32_t *there = p->registers + (writes ? NOC_RET_ADDR_LO : NOC_TARG_ADDR_LO) / 4;
    const uint32_t bytes = p->registers[NOC_AT_LEN_BE / 4], bank = there[2] >> 6;
    if (bytes - 1 >= STRIPE_BYTES || (here[0] | there[0]) % LINE_BYTES || here[1] || there[1] ||
        bank >= MODEL_BANKS || there[0] > BANK_BYTES - bytes || p->request_count == MAX_REQUESTS)
        fault(p, "a bad request of the NoC");
    p->requests[p->request_count++] = (request){use_l1(p, here[0], bytes, !writes),
                                                p->core->model->banks[bank] + there[0], bytes};
}

/* Some requests end, in any order. */
static uint32_t count_answers(processor *p)
{
    for (; p->request_count && roll(p, 8); p->answers++) {
        request *r = &p->requests[roll(p, p->request_count)];
        memcpy(p->role == WRITER ? r->dram : r->l1, p->role == WRITER ? r->l1 : r->dram, r->bytes);
        *r = p->requests[--p->request_count];
    }
    if (!p->request_count)
        p->unfinished = 0;
    return p->answers;
}

/* ---- hardware.h ---- */

static uint32_t peek_l1(processor *p, uint32_t address)
{
    if (address >= CONSTANTS_AT) {
        const uint32_t before = p->unfinished; /* a load is over when it returns */
        use_l1(p, address, 4, false);
        p->unfinished = before;
    }
    const uint32_t line = address / 16;
    if (p->cache[line % 4].line != line) {
        p->cache[line % 4].line = line;
        memcpy(p->cache[line % 4].words, p->core->l1 + 16 * line, 16);
    }
    return p->cache[line % 4].words[address / 4 % 4];
}

uint32_t peek(uint32_t address)
{
    processor *p = self;
    const uint32_t value = address < L1_BYTES ? peek_l1(p, address) : 0;
    const bool same = address < RING_AT && address == p->watched && value == p->seen;
    p->repeats = same ? p->repeats + 1 : 0;
    p->watched = address, p->seen = value;
    if (address == answers(p->role))
        return count_answers(p);
    if (address == initiator(p->role) + NOC_CMD_CTRL)
        return p->registers[NOC_CMD_CTRL / 4] &= !roll(p, 4);
    if (address == COPROCESSOR_DONE_CHECK)
        p->unfinished = p->core->coprocessor.busy = 0;
    return value;
}

void poke(uint32_t address, uint32_t value)
{
    processor *p = self;
    p->repeats = 0;
    if (address == INSTRN_BUF_BASE) {
        execute(p, value);
    } else if (address >= TENSIX_CFG_BASE) {
        uint32_t *config = p->core->coprocessor.config;
        if (address == TENSIX_CFG_BASE + 4 * STATE_RESET_EN)
            memset(config, 0, DEST_TARGET_REG_CFG_PACK_SEC0 * sizeof *config);
        config[(address - TENSIX_CFG_BASE) / 4] = value;
    } else if (address - initiator(p->role) <= NOC_CMD_CTRL) {
        if (p->registers[NOC_CMD_CTRL / 4])
            fault(p, "a change to a request that the NoC had not taken");
        p->registers[(address - initiator(p->role)) / 4] = value;
        if (address == initiator(p->role) + NOC_CMD_CTRL)
            start_request(p);
    } else if (address < L1_BYTES) {
        check_report(p, address, value);
        memcpy(p->core->l1 + address, &value, sizeof value);
        p->cache[address / 16 % 4].line = 0;
        pthread_cond_broadcast(&p->core->changed);
        dawdle(p);
    }
}

/* A role that only looks, and keeps finding nothing, sleeps until L1 changes. */
void fence(void)
{
    processor *p = self;
    if (p->repeats > 4 && !p->core->stopping) {
        pthread_cond_wait(&p->core->changed, &p->core->lock);
        p->repeats = 0;
    } else {
        dawdle(p);
    }
    memset(p->cache, 0, sizeof p->cache);
}

void await_load(uint32_t value) { (void)value; }

/* ---- The transport ---- */

static void *run_processor(void *argument)
{
    static void (*const roles[])(void) = {run_reader, run_compute, run_writer};
    self = argument;
    pthread_mutex_lock(&self->core->lock);
    roles[self->role]();
    return NULL;
}

static const char *reset(void *user, gander_tensix_node node, uint32_t held)
{
    core *c = &((model *)user)->cores[node.x - 1];
    const bool runs = !(held >> 11 & 1);
    if (runs == c->running)
        return NULL;
    pthread_mutex_lock(&c->lock);
    c->running = runs, c->stopping = !runs;
    memset(c->first_pages, 0, sizeof c->first_pages);
    pthread_cond_broadcast(&c->changed);
    pthread_mutex_unlock(&c->lock);
    for (processor *p = c->processors; p < c->processors + ROLE_COUNT; p++) {
        if (runs) {
            *p = (processor){c, (tensix_role)(p - c->processors), .random = p->random};
            p->answers = UINT32_MAX - roll(p, 100);
            memset(p->registers, 0xFF, NOC_CMD_CTRL);
            pthread_create(&p->thread, NULL, run_processor, p);
        } else {
            pthread_join(p->thread, NULL);
        }
    }
    return NULL;
}

static const char *transfer(model *m, gander_tensix_node node, uint32_t address, void *data,
                            size_t bytes, bool writes)
{
    if (address + bytes > (node.x ? L1_BYTES : BANK_BYTES))
        return node.x ? m->fault : "the model has too little DRAM"; /* or a core's register */
    core *c = &m->cores[node.x ? node.x - 1 : 0];
    uint8_t *memory = (node.x ? c->l1 : m->banks[node.y]) + address;
    pthread_mutex_lock(&c->lock);
    memcpy(writes ? memory : data, writes ? data : memory, bytes);
    if (writes)
        pthread_cond_broadcast(&c->changed);
    pthread_mutex_unlock(&c->lock);
    return m->fault;
}

static const char *read_node(void *user, gander_tensix_node node, uint32_t address, void *data,
                             size_t bytes)
{
    return transfer(user, node, address, data, bytes, false);
}

static const char *write_node(void *user, gander_tensix_node node, uint32_t address,
                              const void *data, size_t bytes)
{
    return transfer(user, node, address, (void *)data, bytes, true);
}

static const char *idle(void *user)
{
    usleep(20);
    return ((model *)user)->fault;
}

gander_tensix_transport model_create(uint64_t seed)
{
    model *m = calloc(1, sizeof *m);
    if (!m)
        abort();
    for (size_t i = 0; i < MODEL_BANKS; i++)
        memset(m->banks[i], 0xFF, SOILED_BYTES);
    for (core *c = m->cores; c < m->cores + MODEL_CORES; c++) {
        c->model = m;
        pthread_mutex_init(&c->lock, NULL);
        pthread_cond_init(&c->changed, NULL);
        memset(c->l1, 0xFF, sizeof c->l1);
        memset(&c->coprocessor, 0xFF, offsetof(coprocessor, busy));
        for (size_t role = 0; role < ROLE_COUNT; role++)
            c->processors[role].random = random_next(&seed);
    }
    return (gander_tensix_transport){read_node, write_node, reset, idle, m};
}

void model_destroy(void *user)
{
    for (uint32_t i = 0; i < MODEL_CORES; i++)
        reset(user, (gander_tensix_node){1 + i, 2}, UINT32_MAX);
    free(user);
}
