// One pass of a stable radix sort, on the byte of each key at `shift`. A group takes one tile of a row.
// A COUNTING launch counts the tile's bytes. After a running sum of the counts, by byte and then by tile, a
// second launch sorts the tile by that byte and moves each run of equal bytes to its place.

#define TILE (GROUP_SIZE * SPAN)
#define BYTE_OF(value) ((uint)(key_of(value) >> shift) & 255)
#define EACH_TURN UNROLL for (int turn = 0; turn < SPAN; turn++)
#define EACH_BYTE for (int byte = ITEM; byte < 256; byte += GROUP_SIZE)
#define TALLY(byte) tallies[tallies_offset + (row * 256 + (byte)) * tiles + tile]
#define LOCATE \
    const INDEX row = DIVIDE(task, tiles), tile = task - row * tiles, first = tile * TILE; \
    const int count = min(columns - first, (INDEX)TILE)
#define SPREAD (turn * GROUP_SIZE + ITEM)  // neighbours take neighbouring elements
#define OWN (ITEM * SPAN + turn)           // an item takes a stretch; SPAN is odd, so the banks differ

#if COUNTING
KERNEL(PARAMETERS) {
    local uint counts[256];
    EACH_TASK(task) {
        LOCATE;
        SCALAR own[SPAN];
        EACH_TURN own[turn] = source(ARGUMENTS, row, first + min(SPREAD, count - 1), 1);
        EACH_BYTE counts[byte] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_TURN if (SPREAD < count) atomic_inc(counts + BYTE_OF(own[turn]));
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_BYTE TALLY(byte) = counts[byte];
    }
}
#else
// Each item counts its own elements' 16 digits, in eight words: digit d in the low half, and d + 8 in the high.
#define COUNTER(at) counters[(at) + (at) / 32]

KERNEL(PARAMETERS) {
    local SCALAR values[TILE];
    local ushort origins[GIVES_ORDER ? TILE : 1];
    local uint counters[8 * GROUP_SIZE + GROUP_SIZE / 4], scratch[PREFIX_ROOM], ends[256];
    EACH_TASK(task) {
        LOCATE;
        EACH_TURN values[SPREAD] = SPREAD < count ? source(ARGUMENTS, row, first + SPREAD, 1) : HIGHEST;
        EACH_BYTE ends[byte] = TALLY(byte);
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int bit = 0; bit < 8; bit += 4) {
            SCALAR own[SPAN];
            uint notes[SPAN];  // a digit, a rank among the item's equal digits, and an origin
            UNROLL for (int word = 0; word < 8; word++) COUNTER(word * GROUP_SIZE + ITEM) = 0;
            EACH_TURN {
                own[turn] = values[OWN];
                const uint digit = BYTE_OF(own[turn]) >> bit & 15, side = (digit & 8) * 2;
                local uint *counter = &COUNTER((digit & 7) * GROUP_SIZE + ITEM);
                notes[turn] = digit | (*counter >> side & 255) << 4;
                if (GIVES_ORDER) notes[turn] |= (bit ? origins[OWN] : OWN) << 16;
                *counter += 1 << side;
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            uint before[8], sum = 0;
            UNROLL for (int word = 0; word < 8; word++) before[word] = sum, sum += COUNTER(ITEM * 8 + word);
            const uint2 sums = sums_of(scratch, sum);
            UNROLL for (int word = 0; word < 8; word++) COUNTER(ITEM * 8 + word) = before[word] + sums.x + (sums.y << 16);
            barrier(CLK_LOCAL_MEM_FENCE);
            EACH_TURN {
                const uint start = COUNTER((notes[turn] & 7) * GROUP_SIZE + ITEM) >> (notes[turn] & 8) * 2 & 0xffff;
                const uint place = start + (notes[turn] >> 4 & 255);
                values[place] = own[turn];
                if (GIVES_ORDER) origins[place] = notes[turn] >> 16;
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        // The last element of each run turns the run's end in the row into the distance that it moves.
        SCALAR sorted[SPAN];
        uint bytes[SPAN];
        EACH_TURN {
            sorted[turn] = values[SPREAD];
            bytes[turn] = BYTE_OF(sorted[turn]);
            if (SPREAD < count && (SPREAD == count - 1 || BYTE_OF(values[SPREAD + 1]) != bytes[turn]))
                ends[bytes[turn]] -= SPREAD + 1;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_TURN {
            if (SPREAD >= count) continue;
            const INDEX target = ends[bytes[turn]] + SPREAD;
#if STORES_VALUES
            store(ARGUMENTS, sorted[turn], row, target, 1);
#endif
#if GIVES_ORDER
            store_place(ARGUMENTS, place_at(ARGUMENTS, row, first + origins[SPREAD], 1), row, target, 1);
#endif
        }
    }
}
#endif
