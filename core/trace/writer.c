#include "writer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>

#include "chrome.h"
#include "clock.h"
#include "descriptor.h"
#include "negotiation/messages.h"
#include "thread.h"

enum {
    MAX_QUEUED_BYTES = 16 << 20,
    /* Text is written when there is this much of it. */
    PAGE_BYTES = 256 << 10,
    /* Groups that write at the same time, and were given the same path. */
    MAX_NAMESAKES = 1000
};

struct trace_writer {
    const options *options;
    quoted path;
    pthread_t thread;

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    buffer queue;
    uint64_t lost_bytes;
    bool has_ended;

    /* The thread's. The file is -1 once a write has failed. */
    int file;
    off_t length;
    chrome chrome;
};

static bool write_at(int file, blob bytes, off_t place)
{
    for (size_t done = 0; done < bytes.length;) {
        ssize_t written =
            pwrite(file, (const char *)bytes.data + done, bytes.length - done, place + (off_t)done);

        if (written < 0)
            return false;
        done += (size_t)written;
    }
    return true;
}

/* Each write ends the array, and the next begins on top of that. So the file is whole at any time
 * that a job may be killed, except in the middle of one. */
static void write_out(trace_writer *self)
{
    static const blob ending = {CHROME_ENDING, sizeof CHROME_ENDING - 1};
    buffer *text = &self->chrome.text;
    roundel_fault why;

    put_bytes(text, ending);
    errno = ENOMEM;
    if (self->file < 0 ||
        (!text->failed && write_at(self->file, (blob){text->data, text->end}, self->length))) {
        self->length += (off_t)(text->end - ending.length);
    } else {
        fault_set_from_errno(&why, "the timeline ends here, since %s cannot be written",
                             self->path.string);
        log_line(self->options, LOG_WARNING, "%s", why.message);
        if (self->length > 0 && write_at(self->file, ending, self->length))
            (void)!ftruncate(self->file, self->length + (off_t)ending.length);
        descriptor_close(&self->file);
    }
    text->end = 0;
}

static void format_events(trace_writer *self, buffer *queue)
{
    reader body;
    trace_event event;
    id_range ranges[MAX_BURST_RANGES];
    int type;

    while (next_message(queue, &type, &body)) {
        int rank = (int)get_number(&body, ROUNDEL_MAX_RANKS);
        double clock_offset = get_time(&body);

        while (self->file >= 0 && reader_has_more(&body) && get_event(&body, &event, ranges)) {
            event.start += clock_offset;
            event.end += clock_offset;
            chrome_add(&self->chrome, rank, &event);
            if (self->chrome.text.end >= PAGE_BYTES)
                write_out(self);
        }
    }
}

static void *work(void *argument)
{
    trace_writer *self = argument;
    buffer taken = {0};
    bool is_last = false;

    pthread_setname_np(pthread_self(), "roundel-trace");
    while (!is_last) {
        pthread_mutex_lock(&self->mutex);
        while (self->queue.end == 0 && !self->has_ended)
            pthread_cond_wait(&self->changed, &self->mutex);
        buffer spare = taken;
        uint64_t lost = self->lost_bytes;
        taken = self->queue;
        self->queue = spare;
        self->lost_bytes = 0;
        is_last = self->has_ended;
        pthread_mutex_unlock(&self->mutex);

        trace_event loss = loss_event(clock_now(), lost);
        format_events(self, &taken);
        if (lost > 0)
            chrome_add(&self->chrome, 0, &loss);
        write_out(self);
    }
    buffer_free(&taken);
    return NULL;
}

void trace_writer_add(trace_writer *self, int rank, double clock_offset, blob events)
{
    enum {
        HEADER_BYTES = 64
    };

    pthread_mutex_lock(&self->mutex);
    if (self->queue.end < MAX_QUEUED_BYTES &&
        buffer_reserve(&self->queue, HEADER_BYTES + events.length)) {
        size_t mark = begin_message(&self->queue, MESSAGE_EVENTS);

        put_number(&self->queue, (uint64_t)rank);
        put_time(&self->queue, clock_offset);
        put_bytes(&self->queue, events);
        end_message(&self->queue, mark);
    } else {
        self->lost_bytes += events.length;
        self->queue.failed = false;
    }
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->mutex);
}

void trace_writer_end(trace_writer *self)
{
    pthread_mutex_lock(&self->mutex);
    self->has_ended = true;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->mutex);
}

/* A file that another group is writing is left alone, and this one takes PATH.2, and so on. */
static roundel_status create_file(trace_writer *self, const char *path, roundel_fault *fault)
{
    for (int number = 1; number <= MAX_NAMESAKES; number++) {
        char name[PATH_MAX + 8];
        text out = TEXT_IN(name);

        text_add(&out, "%s", path);
        if (number > 1)
            text_add(&out, ".%d", number);
        self->path = quote(name);
        self->file = open(name, O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
        if (self->file < 0)
            break;
        if (flock(self->file, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
            (void)!ftruncate(self->file, 0);
            return ROUNDEL_OK;
        }
        descriptor_close(&self->file);
    }
    return fail_errno(fault, "cannot create the timeline %s", self->path.string);
}

static void free_trace_writer(trace_writer *self)
{
    /* A forked child may have a copy of the descriptor, and with it the lock. */
    if (self->file >= 0)
        (void)flock(self->file, LOCK_UN);
    descriptor_close(&self->file);
    chrome_free(&self->chrome);
    buffer_free(&self->queue);
    free(self);
}

roundel_status trace_writer_start(const char *path, const topology *topology,
                                  const options *options, trace_writer **out, roundel_fault *fault)
{
    trace_writer *self = malloc(sizeof *self);

    if (self == NULL)
        return fail_no_memory(fault);
    *self = (trace_writer){.options = options,
                           .mutex = PTHREAD_MUTEX_INITIALIZER,
                           .changed = PTHREAD_COND_INITIALIZER,
                           .file = -1};

    roundel_status status = chrome_init(&self->chrome, topology, clock_now())
                                ? create_file(self, path, fault)
                                : fail_no_memory(fault);
    if (status == ROUNDEL_OK)
        write_out(self);
    if (status == ROUNDEL_OK && !thread_start(&self->thread, work, self))
        status = fail_errno(fault, "cannot start the thread that writes the timeline");
    if (status == ROUNDEL_OK)
        *out = self;
    else
        free_trace_writer(self);
    return status;
}

void trace_writer_join(trace_writer *self)
{
    if (self == NULL)
        return;
    pthread_join(self->thread, NULL);
    free_trace_writer(self);
}
