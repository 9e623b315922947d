/* The wait for the other workers, once one has finished.
 *
 * They may take as long as they like, since one may be saving the model. But one that was frozen
 * when the first finished had no part in the job's last step, and nothing would ever wake it. It is
 * killed if it is frozen at two roll calls: one then, and one after the grace period. */
#include <signal.h>

#include "parts.h"

enum {
    ROLL_CALLS = 2,
    REMINDER_SECONDS = 30
};

bool hand_is_written_off(const hand *worker)
{
    return worker->times_frozen == ROLL_CALLS;
}

/* SIGTERM would need a SIGCONT, and then the worker could act on a state that is out of date. */
void pool_note_frozen(pool *self, int number)
{
    hand *worker = pool_hand_numbered(self, number);

    if (!worker || ++worker->times_frozen != ROLL_CALLS)
        return;
    if (worker->remote)
        channel_send(&worker->remote->agent, FRAME_SIGNAL_EVERYTHING, SIGKILL, NULL, 0);
    else
        squad_signal_rank(&self->fleet->here, number, SIGKILL, true);
}

void pool_await_the_rest(pool *self, double now)
{
    if (self->roll_calls < ROLL_CALLS && now >= self->next_roll_call &&
        !self->fleet->is_suspended) {
        self->roll_calls++;
        self->next_roll_call = now + self->fleet->plan->grace;
        fleet_call_roll(self->fleet);
    }
    if (now > self->finished_at + REMINDER_SECONDS && !self->has_said_who_is_left) {
        self->has_said_who_is_left = true;
        console_say(self->fleet->out, "a worker has finished; waiting for the other %d",
                    pool_count(self, ANY_SITE));
    }
}
