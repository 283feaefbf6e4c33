/* SPDX-License-Identifier: MIT */

/* client/lib/channel/sender.c, function by function, as frame.c, wait.c and peers.c call it. */

#define FREE 0
#define SENT 1
#define ACQUIRED 2

/* struct sender. A successor starts it anew. */
byte ordinal, version, head, state[N_SLOTS], sequence_in[N_SLOTS];
bool is_peer[2];

#define HEAD_IS_READ (OPENS_REMAIN || receivers_are_latest || follows_senders)
#define FORGOTTEN_IS_READ ((OPENS_REMAIN || follows_senders) && !receivers_are_latest)
#define IS_NEWEST(slot) (sequence_in[slot] == head && head > 0)
#define N_ACQUIRED ((state[0] == ACQUIRED) + (state[1] == ACQUIRED))
#define HAS_FREE_SLOT (state[0] == FREE || state[1] == FREE)

inline peers_update() {
        load_racing(SEATS_MAY_CHANGE, version, VERSION);
        step_if(SEATS_MAY_CHANGE);
        is_peer[0] = words[LISTED(0)];
        is_peer[1] = words[LISTED(1)];
        if
        :: scene == HANDOVER && !is_peer[0] && is_dead ->
                /* Nobody reads that seat again. */
                words[SEAT_WAITS(0)] = 0; words[CURSOR(0)] = 0;
                words[HOLD(0, 0)] = 0; words[HOLD(0, 1)] = 0
        :: else
        fi
}

inline sender_start() {
        peers_update();
        words[SEAT_WAITS(0)] = words[SEAT_WAITS(0)] || has_ever_waited;
        ring_head(0, head);
        for (i : 0 .. N_SLOTS - 1) {
                state[i] = (ordinal == 1 -> FREE : SENT)
        }
        /* adopt_frames() */
        i = head;
        do
        :: i > 0 && sequence_in[LOW(words[ENTRY(i)])] == 0 && SEQUENCE(words[ENTRY(i)]) == i ->
                sequence_in[LOW(words[ENTRY(i)])] = i;
                i--
        :: else -> break
        od;
        announce(FORGOTTEN_IS_READ, false, FORGOTTEN, i);
        i = 0;
        store(HEAD, head);
        store(STARTED, ordinal)
}

/* Sets @flag. */
inline has_receiver() {
        flag = sender_is_latest;
        for (i : 0 .. 1) {
                if
                :: !flag && is_peer[i] -> load_racing(SEATS_MAY_CHANGE, flag, ACTIVE(i))
                :: else
                fi
        }
        i = 0
}

/* Sets @flag, @taken and @keeps_newest. */
inline find_demand() {
        taken = head;
        for (i : 0 .. 1) {
                if
                :: is_peer[i] -> load_racing(SEATS_MAY_CHANGE, flag, ACTIVE(i))
                :: else -> flag = 0
                fi;
                witness = (flag -> i + 1 : witness);
                if
                :: flag && receivers_are_latest -> keeps_newest = true
                :: flag && !receivers_are_latest ->
                        flag = 0;
                        NEXT_STEP;
                        taken = MIN(taken, words[CURSOR(i)])
                :: else
                fi
        }
        i = 0;
        if
        :: sender_is_latest || mistake == NO_WITNESS -> flag = true
        :: else -> step_if(SEATS_MAY_CHANGE); flag = witness && words[ACTIVE(witness - 1)]
        fi;
        witness = 0
}

inline free_unless_held() {
        for (i : 0 .. 1) {
                if
                :: flag || !is_peer[i]
                :: else ->
                        NEXT_STEP;
                        flag = (receivers_are_latest -> words[PIN] && LOW(words[PIN]) == slot
                                                      : LOW(words[HOLD(i, slot)]))
                fi
        }
        state[slot] = (flag -> SENT : FREE);
        i = 0;
        flag = 0
}

inline free_those(condition) {
        for (slot : 0 .. N_SLOTS - 1) {
                if
                :: state[slot] == SENT && sequence_in[slot] <= taken && condition ->
                        free_unless_held()
                :: else
                fi
        }
        slot = 0
}

inline announce(is_read, is_release, at, value) {
        if
        :: is_read && value > SEEN(at) -> store_as(is_release, at, value)
        :: else
        fi
}

inline restart_if_outdated() {
        step_if(SEATS_MAY_CHANGE);
        if
        :: words[VERSION] != version && mistake != ONE_LOOK_AT_ROSTER -> r = ERESTART; break
        :: else
        fi
}

inline reclaim() {
        do
        :: find_demand();
           if
           :: flag -> flag = 0
           :: else -> r = EAGAIN; break
           fi;
           announce(FORGOTTEN_IS_READ, mistake == LATE_FORGOTTEN, FORGOTTEN, taken);
           announce(receivers_are_latest, mistake == LATE_RETIRED, RETIRED, (head - (head > 0)));
           restart_if_outdated();
           free_those(!IS_NEWEST(slot));
           if
           :: taken == head && !keeps_newest && !HAS_FREE_SLOT ->
                announce(receivers_are_latest, mistake == LATE_RETIRED, RETIRED, head);
                restart_if_outdated();
                free_those(IS_NEWEST(slot))
           :: else
           fi;
           r = (HAS_FREE_SLOT -> OK : EAGAIN);
           break
        od;
        taken = 0;
        keeps_newest = false
}

inline peers_prepare() {
        do
        :: r = OK;
           step_if(SEATS_MAY_CHANGE);
           if
           :: words[VERSION] != version -> r = ERESTART
           :: words[VERSION] == version && !HAS_FREE_SLOT -> reclaim()
           :: else -> has_receiver(); r = (flag -> OK : EAGAIN); flag = 0
           fi;
           if
           :: r == ERESTART -> peers_update()
           :: else -> break
           fi
        od
}

inline acquire() {
        do
        :: peers_prepare();
           if
           :: r == OK && !has_asked -> break
           :: r == OK && has_asked -> has_asked = false
           :: r == EAGAIN && has_asked -> has_asked = false; sleep()
           :: r == EAGAIN && ends_poll -> NEXT_STEP
           :: r == EAGAIN && !has_asked && !ends_poll ->
                store(SENDER_WAITS, listeners);
                has_ever_asked = OPENS_REMAIN;
                if
                :: OPENS_REMAIN -> has_receiver(); store(LACKS_RECEIVER, !flag); flag = 0
                :: else
                fi;
                if
                :: mistake == SENDER_SLEEPS_AT_ONCE -> sleep()
                :: else -> has_asked = true
                fi
           fi
        od;
        slot = (state[0] == FREE -> 0 : 1);
        state[slot] = ACQUIRED;
        contents[slot] = 0
}

inline send() {
        first_owed = (first_owed == 0 && n_opened > 0 -> head + 1 : first_owed);
        head++;
        step_if(N_SENDERS > 1);
        words[ORDINAL(head)] = ordinal;
        contents[slot] = head;
        state[slot] = SENT;
        sequence_in[slot] = head;
        store_as(mistake == LATE_ENTRY, ENTRY(head), WORD(head, slot));
        sender_of[head] = ordinal;
        slot = 0;
        if
        :: mistake != LATE_ENTRY && HEAD_IS_READ -> store_as(true, HEAD, head)
        :: else
        fi;

        step_if(SEATS_MAY_CHANGE);
        if
        :: words[VERSION] != version -> peers_update()
        :: else
        fi;
        for (i : 0 .. 1) {
                if
                :: is_peer[i] && !ends_poll ->
                        NEXT_STEP;
                        flag = flag || words[SEAT_WAITS(i)];
                        words[SEAT_WAITS(i)] = 0
                :: else
                fi
        }
        i = 0;
        if
        :: flag -> flag = 0; ring_receivers()
        :: else
        fi
}
