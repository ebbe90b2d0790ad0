// All the rounds of one kernel as one launch. There is a ticket for each group of each round, but only one round's
// worth of groups is launched, so that they spread evenly over the compute units. Each works until no ticket is left.

KERNEL(PARAMETERS) {
    local uint4 pool[POOL_CHUNKS + 1];
    global uint *const finished = counters + counters_offset;
    const int draws = tickets + groups;
    int drawn = draw_ticket(finished + TICKETS, draws), ticket;
    while ((ticket = of_first_item(drawn, (local int *)(pool + POOL_CHUNKS))) < tickets) {
        const int this_round = DIVIDE(ticket, groups), first = this_round * groups;
        const uint zero = await_groups(finished, first, GROUP_SIZE);
        drawn = draw_ticket(finished + TICKETS, draws);  // which arrives while the group works
        ROUND(ticket - first);
        finish_group(finished, tickets, GROUP_SIZE);
    }
}
