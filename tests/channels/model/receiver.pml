/* SPDX-License-Identifier: MIT */

/* client/lib/channel/receiver.c, function by function, and how frame.c and wait.c call it. */

#define NOTHING 0
#define FRAME 1
#define ENDING 2
#define UNKNOWN 3

/* Values that are not needed any more would only multiply the states. */
inline forget_offer() {
        cursor = 0; sequence = 0; word = 0; value = 0; next = 0; flag = false
}

inline raise_to(at, value) {
        begin_write();
        words[at] = (words[at] > value -> words[at] : value)
}

/* Sets @flag. Only a sender that writes junk may leave a cursor beyond the head. */
inline find_place() {
        load_racing(is_pool, cursor, CURSOR(SEAT));
        load(sequence, FORGOTTEN);
        if
        :: follows_senders -> ring_head(0, value); assert(cursor <= value && sequence <= value)
        :: else
        fi;
        flag = !receivers_are_latest && cursor < sequence && mistake != NO_RAISE;
        cursor = 0;
        value = 0;
        if
        :: flag -> raise_to(SKIPPED(SEAT), sequence); raise_to(CURSOR(SEAT), sequence)
        :: else
        fi;
        sequence = 0
}

inline receiver_start() {
        load_racing(SENDER_MAY_CHANGE, value, N_ENDED);
        load_racing(follows_senders, started, STARTED);
        expected = value + (value == 0 || started > value);
        started = started * follows_senders;
        value = 0;
        find_place();
        if
        :: !flag -> load(flag, LACKS_RECEIVER)
        :: else
        fi;
        if
        :: flag -> flag = false; ring_sender()
        :: else
        fi
}

/* Sets @flag. */
inline has_new_sender() {
        step_if(follows_senders && next == NOTHING && started < N_SENDERS);
        flag = follows_senders && next == NOTHING && words[STARTED] != started
}

/* Sets @flag. */
inline has_ended() {
        step_if(SENDER_MAY_CHANGE);
        flag = words[N_ENDED] >= expected;
        /* The last sender closes only once all frames are taken. */
        step_if(SENDER_MAY_CHANGE);
        flag = flag || words[CLOSED] == expected
}

/* Sets @value, to false unless it was told of a close. */
inline has_successor() {
        if
        :: was_told ->
                load_racing(SENDER_MAY_CHANGE, value, N_ENDED);
                step_if(SENDER_MAY_CHANGE);
                value = value > expected || (value == expected && words[STARTED] > value)
        :: else -> value = false
        fi
}

/* Sets @next to FRAME or NOTHING, and @value to the frame's ordinal. */
inline find_offer() {
        load_racing(is_pool, cursor, CURSOR(SEAT));
        if
        :: receivers_are_latest -> ring_head(cursor, sequence)
        :: else -> sequence = cursor + 1
        fi;
        load(word, ENTRY(sequence));
        if
        :: sequence > cursor && (SEQUENCE(word) == sequence ||
                                 (receivers_are_latest && SEQUENCE(word) > sequence)) ->
                next = FRAME;
                step_if(N_SENDERS > 1);
                value = words[ORDINAL(sequence)]
        :: else -> word = 0
        fi
}

inline look() {
        has_successor();
        expected = expected + value;
        was_told = was_told && !value;
        value = 0;
        has_ended();
        find_offer();
        if
        :: next == FRAME ->
                expected = (has_begun || receivers_are_latest -> expected : MIN(expected, value));
                if
                :: value > expected ->
                        has_ended();
                        step_if(receivers_are_latest && flag);
                        flag = flag && !(receivers_are_latest && words[RETIRED] >= SEQUENCE(word));
                        if
                        :: flag -> has_successor(); next = (value -> UNKNOWN : NOTHING)
                        :: else
                        fi
                :: else
                fi
        :: next != FRAME && mistake == ENDING_AFTER_RING -> has_ended()
        :: else
        fi;
        if
        :: next == NOTHING ->
                load_racing(is_pool, value, CURSOR(SEAT));
                next = (value != cursor -> UNKNOWN : (flag -> ENDING : NOTHING))
        :: else
        fi;
        value = 0;
        flag = false
}

inline tell_ending() {
        has_begun = true;
        load_racing(SENDER_MAY_CHANGE, value, N_ENDED);
        was_told = !(value >= expected && words[DIED] >> expected & 1);
        expected = expected + !was_told;
        r = (was_told -> EPIPE : ECONNRESET)
}

#define CAME_TOO_LATE(hold) \
        (LOW(hold) != MEMBER + 1 && SEQUENCE(hold) <= words[SKIPPED(SEAT)] && \
         mistake != STALE_HOLD_COUNTS)

inline claim() {
        load_racing(is_pool, value, HOLD(SEAT, LOW(word)));
        if
        :: SEQUENCE(value) >= sequence -> r = ERESTART
        :: SEQUENCE(value) < sequence && (LOW(value) == 0 || CAME_TOO_LATE(value)) ->
                compare_exchange(HOLD(SEAT, LOW(word)), value, WORD(sequence, MEMBER + 1), flag);
                r = (flag -> OK : ERESTART);
                is_unsure = !flag && mistake != LOSER_MOVES_CURSOR
        :: else -> r = EBADMSG
        fi;
        value = 0;
        if
        :: r == OK && mistake != SKIP_IS_UNSEEN ->
                load_racing(is_pool && OPENS_REMAIN, value, SKIPPED(SEAT))
        :: else
        fi;
        if
        :: value >= sequence ->
                value = WORD(sequence, MEMBER + 1);
                compare_exchange(HOLD(SEAT, LOW(word)), value, WORD(sequence, 0), flag);
                r = ERESTART
        :: else
        fi;
        value = 0; flag = false;
        if
        :: is_unsure -> is_unsure = false
        :: else -> compare_exchange(CURSOR(SEAT), cursor, sequence, flag)
        fi;
        r = (r != OK && !flag -> ERESTART : r)
}

inline pin() {
        sequence = SEQUENCE(word);
        store_as(mistake == LATE_PIN, PIN, word);
        load(value, RETIRED);
        r = (value >= sequence && mistake != PIN_IS_TRUSTED -> ERESTART : OK);
        value = sequence;
        if
        :: r == ERESTART -> store(PIN, 0); ring_head(sequence, value)
        :: else
        fi;
        if
        :: value == sequence -> words[CURSOR(SEAT)] = sequence /* which only listings read */
        :: else
        fi
}

inline wake_sender() {
        step_if(!ends_poll);
        if
        :: words[SENDER_WAITS] >> me & 1 ->
                words[SENDER_WAITS] = words[SENDER_WAITS] - (1 << me);
                ring_sender()
        :: else
        fi
}

/* A frame is left in @held. */
inline receiver_take() {
        do
        :: r = OK;
           look();
           has_new_sender();
           if
           :: next == NOTHING && flag ->
                started = words[STARTED];
                find_place();
                has_freed = has_freed || flag;
                r = ERESTART
           :: next == NOTHING && !flag -> r = EAGAIN
           :: next == ENDING -> tell_ending()
           :: next == UNKNOWN -> r = ERESTART
           :: next == FRAME ->
                if
                :: receivers_are_latest -> pin()
                :: else -> claim()
                fi;
                has_freed = has_freed || r != OK;
                expected = (r == OK && receivers_are_latest && !has_begun ->
                            MIN(expected, sender_of[SEQUENCE(word)]) : expected);
                has_begun = has_begun || r == OK;
                held = (r == OK -> word : 0)
           fi;
           forget_offer();
           if
           :: r == ERESTART
           :: else -> break
           fi
        od;
        if
        :: has_freed -> wake_sender()
        :: else
        fi;
        has_freed = false
}

inline receive() {
        do
        :: receiver_take();
           if
           :: r != EAGAIN -> break
           :: r == EAGAIN && ends_poll
           :: else ->
                store(SEAT_WAITS(SEAT), true);
                has_ever_waited = N_SENDERS > 1;
                if
                :: mistake != RECEIVER_SLEEPS_AT_ONCE -> look(); has_new_sender()
                :: else
                fi;
                if
                :: flag -> ring_head(0, value); next = (value != cursor -> UNKNOWN : NOTHING)
                :: else
                fi;
                if
                :: next == NOTHING -> forget_offer(); sleep()
                :: else -> forget_offer()
                fi
           fi
        od
}

inline release() {
        if
        :: receivers_are_latest -> store_as(mistake == LATE_RELEASE, PIN, 0)
        :: else -> store_as(mistake == LATE_RELEASE, HOLD(SEAT, LOW(held)), WORD(SEQUENCE(held), 0))
        fi;
        assert(contents[LOW(held)] == SEQUENCE(held));
        /* stays_as_newest(). With two slots, only a SHMC_LATEST receiver has the newest kept. */
        if
        :: receivers_are_latest -> ring_head(SEQUENCE(held), value); flag = value == SEQUENCE(held)
        :: else
        fi;
        held = 0; value = 0;
        if
        :: flag -> flag = false
        :: else -> wake_sender()
        fi
}
