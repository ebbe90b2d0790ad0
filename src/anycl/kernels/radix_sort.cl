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
// What is sorted is a tag for each element: its byte above its place in the tile, so that a key is worked out once.
// Each item counts the 16 digits of its own tags in eight words: digit d in one half, and d + 8 in the other.
// A ninth word stays 0. It makes the stretch that an item sums odd, and so no access meets another in a bank.
#define EACH_WORD UNROLL for (int word = 0; word < 9; word++)
#define COUNTER_OF(tag) counters.halves[(((tag) >> bit & 7) * GROUP_SIZE + ITEM) * 2 + ((tag) >> bit >> 3 & 1)]
#define ORIGIN (tags[turn] & 0xffff)
#define TARGET (ends[tags[turn] >> 16] + SPREAD)

KERNEL(PARAMETERS) {
    local union { uint words[TILE]; SCALAR values[TILE]; } staged;
    local union { uint words[9 * GROUP_SIZE]; ushort halves[18 * GROUP_SIZE]; } counters;
    local uint scratch[PREFIX_ROOM], ends[256];
    EACH_TASK(task) {
        LOCATE;
        uint tags[SPAN];
        SCALAR own[SPAN];
        EACH_TURN own[turn] = source(ARGUMENTS, row, first + min(SPREAD, count - 1), 1);
        EACH_BYTE ends[byte] = TALLY(byte);
        EACH_TURN staged.words[SPREAD] = (SPREAD < count ? BYTE_OF(own[turn]) : 255) << 16 | SPREAD;
        UNROLL for (int bit = 16; bit < 24; bit += 4) {
            barrier(CLK_LOCAL_MEM_FENCE);
            EACH_TURN tags[turn] = staged.words[OWN];
            EACH_WORD counters.words[word * GROUP_SIZE + ITEM] = 0;
            EACH_TURN COUNTER_OF(tags[turn])++;
            barrier(CLK_LOCAL_MEM_FENCE);
            uint before[9], sum = 0;
            EACH_WORD before[word] = sum, sum += counters.words[ITEM * 9 + word];
            const uint2 sums = sums_of(scratch, sum);
            EACH_WORD counters.words[ITEM * 9 + word] = before[word] + sums.x + (sums.y << 16);
            barrier(CLK_LOCAL_MEM_FENCE);
            EACH_TURN staged.words[COUNTER_OF(tags[turn])++] = tags[turn];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        // The last element of each run turns the run's end in the row into the distance that it moves.
        EACH_TURN {
            tags[turn] = staged.words[SPREAD];
            const uint next = SPREAD < count - 1 ? staged.words[SPREAD + 1] >> 16 : 256;
            if (SPREAD < count && next != tags[turn] >> 16) ends[tags[turn] >> 16] -= SPREAD + 1;
        }
        // Values and places are put in order in local memory, where a scattered read costs least.
#if STORES_VALUES
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_TURN staged.values[SPREAD] = own[turn];
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_TURN if (SPREAD < count) store(ARGUMENTS, staged.values[ORIGIN], row, TARGET, 1);
#endif
#if GIVES_ORDER
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_TURN staged.words[SPREAD] = place_at(ARGUMENTS, row, first + min(SPREAD, count - 1), 1);
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_TURN if (SPREAD < count) store_place(ARGUMENTS, staged.words[ORIGIN], row, TARGET, 1);
#endif
    }
}
#endif
