/* The loops of map.c that native/client/ uses too. */
#pragma once

#include <stddef.h>
#include <stdint.h>

size_t collect_features(const uint64_t *map, size_t size, uint32_t *out);
void put_back_counts(uint8_t *restrict map, const uint8_t *restrict earlier, size_t size);
void add_counts(uint8_t *restrict map, const uint8_t *restrict more, size_t size);
