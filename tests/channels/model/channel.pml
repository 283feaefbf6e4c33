/* SPDX-License-Identifier: MIT */

/*
 * A channel of two slots for spin, which tries every interleaving of one scene. $SCENE picks that,
 * and $MISTAKE changes one step of the code, to show that the checks can fail; check.sh runs them
 * all. Change this with the code that it follows.
 *
 * Checked: no frame is torn, repeated, out of order or lost; endings come in their place; nobody
 * sleeps for ever; and in the end the sender gets every slot back.
 */

#define N_SLOTS 2
#define FRAMES_MAX 3

/* Scenes */
#define LONE 0          /* one receiver */
#define HANDOVER 1      /* it dies at any step, and another opens */
#define LATE_POOL 2     /* two members join while a SHMC_LATEST sender runs on */
#define POOL_DEATH 3    /* one of two members dies at any step */
#define LATEST 4        /* a SHMC_LATEST receiver joins such a sender */
#define SUCCESSOR 5     /* the sender closes, or dies at any step, and another opens */
#define LATEST_SUCCESSOR 6

/* Mistakes. LATE_ ones make a sequentially consistent store a release. */
#define NO_MISTAKE 0
#define SENDER_SLEEPS_AT_ONCE 1
#define RECEIVER_SLEEPS_AT_ONCE 2
#define LATE_ENTRY 3
#define LATE_RELEASE 4
#define LATE_FORGOTTEN 5
#define LATE_RETIRED 6
#define LATE_PIN 7
#define PIN_IS_TRUSTED 8
#define LOSER_MOVES_CURSOR 9
#define ONE_LOOK_AT_ROSTER 10
#define NO_RAISE 11
#define NO_WITNESS 12
#define ENDING_AFTER_RING 13
#define HEAD_IS_TRUSTED 14
#define SKIP_IS_UNSEEN 15
#define STALE_HOLD_COUNTS 16
#define LAP_IS_UNSEEN 17

byte scene, mistake;

#define sender_is_latest (scene == LATE_POOL || scene == LATEST)
#define receivers_are_latest (scene == LATEST || scene == LATEST_SUCCESSOR)
#define is_pool (scene == LATE_POOL || scene == POOL_DEATH)
#define loses_receiver (scene == HANDOVER || scene == POOL_DEATH)
#define N_RECEIVERS (is_pool || scene == HANDOVER -> 2 : 1)
#define N_SENDERS (scene >= SUCCESSOR -> 2 : 1)

/* These keep the larger scenes within seconds. Where ends poll, one that is stuck goes unseen. */
#define N_FRAMES (scene == POOL_DEATH -> 2 : FRAMES_MAX)
#define N_OPEN_AT_FIRST (scene == POOL_DEATH -> 2 : scene == HANDOVER || scene == LATEST_SUCCESSOR)
#define follows_senders (scene == LONE || scene >= SUCCESSOR) /* looks for its place again */
#define ends_poll (scene == LATE_POOL)

/* Ends. The receivers are 0 and 1. */
#define SENDER 2
#define N_ENDS 3
#define SEAT (!is_pool * me)
#define MEMBER (is_pool * me)

#define OK 0
#define EAGAIN 1
#define ERESTART 2
#define EPIPE 3
#define ECONNRESET 4
#define EBADMSG 5

#define MIN(a, b) (a < b -> a : b)
#define NO_CURSOR 255

/* What only the checks know. The first frame that is owed is the first begun after an open. */
byte listeners, n_opened, n_finished, first_owed, sender_of[FRAMES_MAX + 2];
bool was_received[FRAMES_MAX + 1], is_dead, has_closed, has_ever_waited, has_ever_asked;

/* The front end's model. */
byte backlog = NO_CURSOR;
bool is_busy, has_cleared_up;

#include "memory.pml"

inline ring_head(at_least, result) {
        load(result, HEAD);
        result = (result > at_least -> result : at_least);
        NEXT_STEP;
        if
        :: mistake == HEAD_IS_TRUSTED
        :: mistake == LAP_IS_UNSEEN ->
                result = result + (SEQUENCE(words[ENTRY(result + 1)]) == result + 1)
        :: else -> result = result + (SEQUENCE(words[ENTRY(result + 1)]) > result)
        fi
}

#include "receiver.pml"
#include "sender.pml"

/* daemon/front/roster.c. The front end does one thing at a time. */

inline admit() {
        NEXT_STEP && !is_busy;
        is_busy = true;
        if
        :: !words[LISTED(SEAT)] ->
                ring_head(0, value);
                words[CURSOR(SEAT)] = MIN(backlog, value - (receivers_are_latest && value));
                value = 0;
                words[ACTIVE(SEAT)] = 1 << MEMBER;
                store(LISTED(SEAT), true)
        :: else -> words[ACTIVE(SEAT)] = words[ACTIVE(SEAT)] | 1 << MEMBER
        fi;
        NEXT_STEP;
        words[VERSION]++;
        is_busy = false
}

inline forget_sender() {
        drain(SENDER);
        words[STARTED] = 1;
        words[DIED] = (words[CLOSED] != 1) << 1;
        NEXT_STEP;
        words[N_ENDED] = 1;
        NEXT_STEP;
        words[VERSION]++;
        is_rung[0] = true
}

inline forget_receiver() {
        drain(0);
        backlog = words[CURSOR(0)];
        words[ACTIVE(0)]--;
        for (i : 0 .. N_SLOTS - 1) {
                NEXT_STEP;
                words[HOLD(0, i)] = words[HOLD(0, i)] - (is_pool && LOW(words[HOLD(0, i)]) == 1)
        }
        words[LISTED(0)] = is_pool;
        NEXT_STEP;
        words[VERSION]++;
        NEXT_STEP;
        is_rung[SENDER] = true
}

active proctype front_end() {
        byte i;

end:    atomic {
                NEXT_STEP && is_dead && !is_busy && (!is_pool || words[ACTIVE(0)] == 3);
                is_busy = true;
                if
                :: N_SENDERS > 1 -> forget_sender()
                :: else -> forget_receiver()
                fi;
                is_busy = false;
                has_cleared_up = true
        }
}

/* One that is stuck before this is an "invalid end state". A receiver may have died with a frame
 * that it had just taken. */
inline finish() {
        n_finished++;
        if
        :: n_finished > N_RECEIVERS && first_owed > 0 && !receivers_are_latest ->
                r = 0;
                for (i : first_owed .. N_FRAMES) {
                        r = r + !was_received[i]
                }
                assert(r <= (is_dead && N_SENDERS == 1))
        :: else
        fi;
        r = 0
}

inline close_sender() {
        store(CLOSED, ordinal);
        has_closed = has_closed || ordinal == 1;
        ring_receivers()
}

proctype sender() {
        byte me = SENDER, r, i, slot, taken, witness, flag;
        bool keeps_newest, has_asked, is_mortal = N_SENDERS > 1;

        atomic {
                n_opened >= N_OPEN_AT_FIRST;
                ordinal = 1;
                goto start;
die:            r = 0; i = 0; slot = 0; taken = 0; flag = 0;
                keeps_newest = false; has_asked = false; head = 0; version = 0; is_peer[0] = false;
                state[0] = 0; state[1] = 0; sequence_in[0] = 0; sequence_in[1] = 0;
                is_mortal = false; is_dead = true; ordinal++;
                NEXT_STEP && has_cleared_up;
start:          sender_start();
                do
                :: head < N_FRAMES - is_mortal -> acquire(); send()
                :: else -> break
                od;
                if
                :: is_mortal -> close_sender(); goto die
                :: else
                fi;

                /* Before the close, whose ring would make up for one that was lost. */
                NEXT_STEP && n_opened > 0 &&
                        (!receivers_are_latest || !first_owed || was_received[head]);
                do
                :: N_ACQUIRED < N_SLOTS - receivers_are_latest -> acquire()
                :: else -> break
                od;
                close_sender();
                finish()
        }
}

inline check_frame() {
        assert(contents[LOW(held)] == SEQUENCE(held));
        assert(SEQUENCE(held) > last && !was_received[SEQUENCE(held)]);
        assert(last == 0 || is_pool || receivers_are_latest || SEQUENCE(held) == last + 1);
        assert(sender_of[SEQUENCE(held)] == expected);
        last = SEQUENCE(held);
        was_received[last] = true
}

/* It is of the right kind, and no frame of that sender is left. */
inline check_ending(ended) {
        assert((r == ECONNRESET) == (ended < N_SENDERS && !has_closed));
        assert(is_pool || receivers_are_latest || last == 0 || sender_of[last + 1] != ended)
}

proctype receiver(byte me) {
        byte r, i, cursor, sequence, word, value, next, held, expected, started, last;
        bool flag, was_told, has_begun, has_freed, is_unsure, is_mortal;

        atomic {
                /* The members of a pool are alike, so one order of their opens will do. */
                me == 0 || (scene == HANDOVER -> has_cleared_up : words[LISTED(0)]);
                admit();
                receiver_start();
                listeners = listeners | 1 << me;
                words[SENDER_WAITS] = words[SENDER_WAITS] | has_ever_asked << me;
                n_opened++;
                if
                :: !OPENS_REMAIN ->
                        /* Nobody reads these again. */
                        words[FORGOTTEN] = words[FORGOTTEN] * follows_senders;
                        words[LACKS_RECEIVER] = 0; has_ever_asked = 0
                :: else
                fi;
                is_mortal = loses_receiver && me == 0;
                do
                :: receive();
                   if
                   :: r == OK -> check_frame(); release()
                   :: r == ECONNRESET -> check_ending(expected - 1)
                   :: r == EPIPE ->
                        check_ending(expected);
                        if
                        :: expected < N_SENDERS -> NEXT_STEP && words[STARTED] > expected
                        :: else -> break
                        fi
                   :: r == EBADMSG -> assert(false)
                   fi
                od;
die:            forget_offer();
                held = 0; expected = 0; started = 0; last = 0; has_begun = false; has_freed = false;
                is_dead = is_dead || is_mortal;
                listeners = listeners - (1 << me);
                is_rung[me] = false;
                words[SENDER_WAITS] = words[SENDER_WAITS] & listeners;
                finish()
        }
}

init {
        atomic {
                c_code { now.scene = atoi(getenv("SCENE")); };
                c_code { now.mistake = atoi(getenv("MISTAKE")); };
                run sender();
                run receiver(0);
                if
                :: N_RECEIVERS > 1 -> run receiver(1)
                :: else
                fi
        }
}
