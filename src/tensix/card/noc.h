/* Moves bytes between DRAM and L1. The reader only reads and the writer only writes, so each has a
 * request initiator and a counter of NoC 0 to itself. */
#pragma once

#include "tensix/card/worker.h"

enum {
    NOC_TARG_ADDR_LO = 0x00,
    NOC_TARG_ADDR_MID = 0x04,
    NOC_TARG_ADDR_HI = 0x08,
    NOC_RET_ADDR_LO = 0x0C,
    NOC_RET_ADDR_MID = 0x10,
    NOC_RET_ADDR_HI = 0x14,
    NOC_PACKET_TAG = 0x18,
    NOC_CTRL = 0x1C,
    NOC_AT_LEN_BE = 0x20,
    NOC_AT_LEN_BE_1 = 0x24,
    NOC_CMD_CTRL = 0x40,
    NOC_CMD_BUF_OFFSET = 0x800,
    NIU_MST_WR_ACK_RECEIVED = 0x204,
    NIU_MST_RD_RESP_RECEIVED = 0x208,
};
enum { NOC_CMD_RD = 0, NOC_CMD_WR = 2, NOC_CMD_RESP_MARKED = 1 << 4 };

INLINE uint32_t initiator(tensix_role role)
{
    return NOC0_REGS_START_ADDR + (role == WRITER ? NOC_CMD_BUF_OFFSET : 0);
}

INLINE uint32_t answers(tensix_role role)
{
    return NOC0_REGS_START_ADDR +
           (role == WRITER ? NIU_MST_WR_ACK_RECEIVED : NIU_MST_RD_RESP_RECEIVED);
}

INLINE void noc_start(worker *w)
{
    poke(initiator(w->role) + NOC_TARG_ADDR_MID, 0);
    poke(initiator(w->role) + NOC_RET_ADDR_MID, 0);
    poke(initiator(w->role) + NOC_PACKET_TAG, 0);
    poke(initiator(w->role) + NOC_AT_LEN_BE_1, 0);
    w->requests = peek(answers(w->role));
}

/* The hardware rewrites the coordinates and NOC_CTRL, so each request sets them again. */
INLINE void noc_move(worker *w, tensix_role role, uint32_t l1, uint32_t dram, uint32_t bytes)
{
    const bool writes = role == WRITER;
    const uint32_t registers = initiator(role);
    const uint32_t here = registers + (writes ? NOC_TARG_ADDR_LO : NOC_RET_ADDR_LO);
    const uint32_t there = registers + (writes ? NOC_RET_ADDR_LO : NOC_TARG_ADDR_LO);
    while (bytes) {
        const tensix_piece piece = piece_at(dram, bytes, w->setup.bank_count);
        await(w, AWAITS_NOC, registers + NOC_CMD_CTRL, 0, true);
        poke(here, l1);
        poke(here + NOC_TARG_ADDR_HI, w->setup.self);
        poke(there, piece.offset);
        poke(there + NOC_TARG_ADDR_HI, w->setup.banks[piece.bank]);
        poke(registers + NOC_CTRL, NOC_CMD_RESP_MARKED | (writes ? NOC_CMD_WR : NOC_CMD_RD));
        poke(registers + NOC_AT_LEN_BE, piece.bytes);
        poke(registers + NOC_CMD_CTRL, 1);
        w->requests++;
        l1 += piece.bytes, dram += piece.bytes, bytes -= piece.bytes;
    }
}

static inline void noc_read(worker *w, uint32_t to, uint32_t dram, uint32_t bytes)
{
    noc_move(w, READER, to, dram, bytes);
}

static inline void noc_write(worker *w, uint32_t from, uint32_t dram, uint32_t bytes)
{
    noc_move(w, WRITER, from, dram, bytes);
}

/* Waits until every read has arrived, or every write is acknowledged. */
INLINE void noc_barrier(const worker *w)
{
    await(w, AWAITS_NOC, answers(w->role), w->requests, true);
}
