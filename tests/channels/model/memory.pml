/* SPDX-License-Identifier: MIT */

/* The words of proto/areas.h, the steps by which processes reach them, and the bells. */

#define VERSION 1
#define N_ENDED 2
#define DIED 3
#define LISTED(seat) (4 + seat)

/* Of an n_waits, all that matters is whether it has grown since the other side last read it. So
 * here it is a bit for each reader, which reading clears. */
#define SENDER_WAITS 6
#define LACKS_RECEIVER 7
#define STARTED 8
#define CLOSED 9
#define HEAD 10
#define FORGOTTEN 11
#define RETIRED 12
#define ENTRY(sequence) (13 + (sequence) % N_SLOTS)
#define ORDINAL(sequence) (15 + (sequence) % N_SLOTS)

#define SEAT_WAITS(seat) (17 + seat)
#define ACTIVE(seat) (19 + seat)
#define CURSOR(seat) (21 + seat)
#define SKIPPED(seat) (23 + seat)
#define HOLD(seat, slot) (25 + 2 * seat + slot)
#define PIN 29
#define N_WORDS 30

/* A ring's word or a pin, with a slot; or a hold, with a holder. */
#define WORD(sequence, low) (4 * (sequence) + (low))
#define SEQUENCE(word) ((word) / 4)
#define LOW(word) ((word) % 4)

byte words[N_WORDS];
byte contents[N_SLOTS]; /* a frame's sequence, or 0 while it is being written */

/* Each process is one atomic sequence, which gives way here: "timeout" blocks until all the others
 * have, and then any of them goes on. So only the states between shared accesses are stored. */
#define NEXT_STEP timeout

/* The code's loads are all sequentially consistent. So the only reordering is that a release store
 * may take effect late, though before the same process's next store or system call. */
byte late_at[N_ENDS], late_value[N_ENDS];

#define SEEN(at) (late_at[me] == (at) -> late_value[me] : words[at])

inline drain(end) {
        words[late_at[end]] = late_value[end];
        late_at[end] = 0;
        late_value[end] = 0
}

active proctype memory() {
end:    do
        :: atomic { NEXT_STEP && late_at[0] -> drain(0) }
        :: atomic { NEXT_STEP && late_at[1] -> drain(1) }
        :: atomic { NEXT_STEP && late_at[2] -> drain(2) }
        od
}

/* An access commutes with all others, and needs no step of its own, if nobody else will write that
 * word again, or read what is stored there. */
#define OPENS_REMAIN (n_opened < N_RECEIVERS)
#define SEATS_MAY_CHANGE (OPENS_REMAIN || (loses_receiver && !has_cleared_up))
#define SENDER_MAY_CHANGE (N_SENDERS > 1 && words[STARTED] < 2)

inline step_if(may_conflict) {
        if
        :: may_conflict -> NEXT_STEP
        :: else
        fi
}

inline load_racing(may_conflict, result, at) {
        step_if(may_conflict);
        result = SEEN(at)
}

inline load(result, at) {
        NEXT_STEP;
        result = SEEN(at)
}

/* The victim can die before any step that another process could notice. */
inline begin_write() {
        if
        :: is_mortal -> goto die
        :: true
        fi;
        NEXT_STEP;
        drain(me)
}

inline store(at, value) {
        begin_write();
        words[at] = value
}

/* With @is_release, it may be late. */
inline store_as(is_release, at, value) {
        begin_write();
        if
        :: is_release -> late_at[me] = at; late_value[me] = value
        :: else -> words[at] = value
        fi
}

inline compare_exchange(at, old, new, has_won) {
        begin_write();
        has_won = words[at] == old;
        words[at] = (has_won -> new : words[at])
}

/* Each end's edge-triggered epoll. */
bool is_rung[N_ENDS];

inline ring_sender() {
        begin_write();
        is_rung[SENDER] = !ends_poll
}

inline ring_receivers() {
        begin_write();
        is_rung[0] = listeners & 1;
        is_rung[1] = listeners >> 1
}

inline sleep() {
        NEXT_STEP && is_rung[me];
        is_rung[me] = false
}
