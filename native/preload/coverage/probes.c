/* A probe is two traps, on an instruction and on the next one. Each arms the other, so the probe
 * sees the instruction again until its records are full. _target/coverage/probes.py sets them. */
#include "coverage/probes.h"

#include "comparisons.h"

#define INT3 0xcc

static uint64_t evaluate(const struct probe_operand *operand, const long long *registers)
{
    uint64_t value = (uint64_t)operand->displacement;
    if (operand->base >= 0)
        value += (uint64_t)registers[operand->base];
    if (operand->index >= 0)
        value += (uint64_t)registers[operand->index] * operand->scale;
    return value;
}

/* The server is about to read the same memory. */
static void record(struct comparison *seen, const struct probe *probe, const long long *registers)
{
    for (int side = 0; side < 2; side++) {
        const struct probe_operand *operand = &probe->operands[side];
        uint64_t value = evaluate(operand, registers);
        const volatile uint8_t *bytes = operand->kind == PROBE_VALUE ? (void *)&value : (void *)value;
        size_t limit = probe->limit >= 0 ? (size_t)registers[probe->limit] : operand->size;
        seen->sizes[side] = operand_size(bytes, limit, operand->kind == PROBE_TEXT);
        for (int i = 0; i < seen->sizes[side]; i++)
            seen->operands[side][i] = bytes[i];
    }
}

int take_probe(struct probes *probes, uint32_t first_edge, uint8_t *copy, uintptr_t offset,
               const long long *registers)
{
    int is_ours = 0;
    for (uint32_t i = 0; i < probes->count && i < MAX_PROBES; i++) {
        struct probe *probe = &probes->probes[i];
        int which = offset == probe->offsets[1];
        if (probe->first_edge != first_edge || offset != probe->offsets[which])
            continue;
        is_ours = 1;
        uint32_t count = probe->count;
        if (count < PROBE_RECORDS) {
            if (!which) {
                record(&probe->records[count], probe, registers);
                probe->count = count + 1;
            }
            copy[probe->offsets[!which]] = INT3;
        }
        __atomic_store_n(&copy[offset], probe->first_bytes[which], __ATOMIC_RELEASE);
    }
    return is_ours;
}
