/* A stand-in for NVIDIA's driver, built as libcuda.so.1. Each stream is a thread, and copies are
 * truly asynchronous: they read their source only when their turn comes, after a delay.
 *
 * DOUBLE_UPLOAD_US, DOUBLE_READ_US   the delay of a copy to the device, and of one from it
 * DOUBLE_SCRIBBLE_US      the delay of `double_scribble`
 * DOUBLE_IGNORE=pinned    waiting for an event on the host returns at once
 * DOUBLE_IGNORE=arrival   the default stream, which is the consumer's, waits for no event
 * DOUBLE_IGNORE=readers   other streams wait for no event
 * DOUBLE_IGNORE=context   waiting for the whole context returns at once
 */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, NOT_READY = 600 };

typedef struct Stream Stream;

/* A moment in a stream: when `count` of its operations are done. */
typedef struct {
    Stream *stream;
    long count;
} Event;

typedef struct Operation {
    Event after;
    int delay;
    void *to;
    /* Without a source, `to` is overwritten with rubbish, as freed memory may be. */
    const void *from;
    size_t bytes;
    struct Operation *next;
} Operation;

struct Stream {
    Operation *first, **end;
    long queued, done;
    Stream *older;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static Stream *newest, *default_stream;
static int the_context;
static __thread void *current;

/* For the tests to read. */
int double_pinned_allocations, double_device_allocations, double_device_frees;
int double_context_releases;

/* A test sets the first, as if its thread were capturing a graph. The second counts the calls
 * that would have ruined that. */
int double_is_capturing, double_capture_faults;

enum { RELAXED = 2 };
static __thread int capture_mode;

static void note_unsafe_call(void) {
    if (double_is_capturing && capture_mode != RELAXED)
        __atomic_add_fetch(&double_capture_faults, 1, __ATOMIC_RELAXED);
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
    int old = capture_mode;
    capture_mode = *mode;
    return *mode = old, OK;
}

#define NEEDS_CONTEXT if (!current) return INVALID_CONTEXT

static int number(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

static int ignores(const char *wait) {
    return getenv("DOUBLE_IGNORE") && !strcmp(getenv("DOUBLE_IGNORE"), wait);
}

static void await(Event event) {
    pthread_mutex_lock(&lock);
    while (event.stream && event.stream->done < event.count) pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

static void *run(void *argument) {
    for (Stream *stream = argument;;) {
        pthread_mutex_lock(&lock);
        while (!stream->first) pthread_cond_wait(&changed, &lock);
        Operation *it = stream->first;
        if (!(stream->first = it->next)) stream->end = &stream->first;
        pthread_mutex_unlock(&lock);

        await(it->after);
        if (it->delay) usleep(it->delay);
        if (it->from) memcpy(it->to, it->from, it->bytes);
        else if (it->to) memset(it->to, 0xdd, it->bytes);
        free(it);

        pthread_mutex_lock(&lock);
        stream->done++;
        pthread_cond_broadcast(&changed);
        pthread_mutex_unlock(&lock);
    }
}

static Stream *new_stream(void) {
    Stream *stream = calloc(1, sizeof *stream);
    pthread_t thread;
    stream->end = &stream->first;
    pthread_mutex_lock(&lock);
    stream->older = newest;
    newest = stream;
    pthread_mutex_unlock(&lock);
    pthread_create(&thread, NULL, run, stream);
    return stream;
}

static Stream *resolve(Stream *handle) { return (uintptr_t)handle <= 2 ? default_stream : handle; }

static Event now(Stream *stream) {
    pthread_mutex_lock(&lock);
    Event event = {stream, stream->queued};
    pthread_mutex_unlock(&lock);
    return event;
}

static int enqueue(Stream *handle, Operation operation) {
    NEEDS_CONTEXT;
    Stream *stream = resolve(handle);
    Operation *it = malloc(sizeof *it);
    *it = operation;
    pthread_mutex_lock(&lock);
    *stream->end = it;
    stream->end = &it->next;
    stream->queued++;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return OK;
}

/* Memory has its size before it, starts as rubbish, and is never handed out twice. */
static void *allocate(size_t bytes, int *counter) {
    char *start = aligned_alloc(256, 256 + (bytes + 255) / 256 * 256);
    *(size_t *)start = bytes;
    __atomic_add_fetch(counter, 1, __ATOMIC_RELAXED);
    return memset(start + 256, 0xcc, bytes);
}

static size_t size_of(void *memory) { return *(size_t *)((char *)memory - 256); }

static void start(void) { default_stream = new_stream(); }

int cuInit(unsigned flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    return pthread_once(&once, start);
}

int cuDeviceGet(int *device, int ordinal) { return (*device = ordinal) ? INVALID_DEVICE : OK; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { return *value = 1, OK; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = &the_context, OK; }
int cuDevicePrimaryCtxRelease_v2(int device) { return double_context_releases++, OK; }
int cuCtxGetCurrent(void **context) { return *context = current, OK; }
int cuCtxSetCurrent(void *context) { return current = context, OK; }
int cuGetErrorString(int error, const char **text) { return *text = "the double refused", OK; }

int cuCtxSynchronize(void) {
    NEEDS_CONTEXT;
    if (ignores("context")) return OK;
    for (Stream *stream = newest; stream; stream = stream->older) await(now(stream));
    return OK;
}

int cuStreamCreate(Stream **stream, unsigned flags) { NEEDS_CONTEXT; return *stream = new_stream(), OK; }
int cuStreamDestroy_v2(Stream *stream) { NEEDS_CONTEXT; return OK; }
int cuStreamSynchronize(Stream *stream) { NEEDS_CONTEXT; return await(now(resolve(stream))), OK; }

int cuStreamWaitEvent(Stream *stream, Event *event, unsigned flags) {
    if (ignores(resolve(stream) == default_stream ? "arrival" : "readers")) return OK;
    return enqueue(stream, (Operation){.after = *event});
}

int cuEventCreate(Event **event, unsigned flags) { NEEDS_CONTEXT; return *event = calloc(1, sizeof **event), OK; }
int cuEventDestroy_v2(Event *event) { return free(event), OK; }
int cuEventRecord(Event *event, Stream *stream) { NEEDS_CONTEXT; return *event = now(resolve(stream)), OK; }

int cuEventSynchronize(Event *event) {
    note_unsafe_call();
    if (!ignores("pinned")) await(*event);
    return OK;
}

int cuEventQuery(Event *event) {
    note_unsafe_call();
    pthread_mutex_lock(&lock);
    int is_done = !event->stream || event->stream->done >= event->count;
    pthread_mutex_unlock(&lock);
    return is_done ? OK : NOT_READY;
}

int cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
    NEEDS_CONTEXT;
    note_unsafe_call();
    return *memory = allocate(bytes, &double_pinned_allocations), OK;
}

int cuMemFreeHost(void *memory) { return note_unsafe_call(), memset(memory, 0xdd, size_of(memory)), OK; }

/* What a framework's allocator calls. It is not counted as an allocation of ours. */
int cuMemAlloc_v2(void **memory, size_t bytes) {
    static int allocations;
    NEEDS_CONTEXT;
    note_unsafe_call();
    return *memory = allocate(bytes, &allocations), OK;
}

int cuMemAllocAsync(void **memory, size_t bytes, Stream *stream) {
    NEEDS_CONTEXT;
    return *memory = allocate(bytes, &double_device_allocations), OK;
}

int cuMemFreeAsync(void *memory, Stream *stream) {
    int result = enqueue(stream, (Operation){.to = memory, .bytes = size_of(memory)});
    if (result == OK) __atomic_add_fetch(&double_device_frees, 1, __ATOMIC_RELAXED);
    return result;
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, Stream *stream) {
    int delay = number("DOUBLE_UPLOAD_US");
    return enqueue(stream, (Operation){.delay = delay, .to = to, .from = from, .bytes = bytes});
}

/* The tests' stand-in for a kernel that reads a batch. */
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, Stream *stream) {
    int delay = number("DOUBLE_READ_US");
    return enqueue(stream, (Operation){.delay = delay, .to = to, .from = from, .bytes = bytes});
}

/* The tests' stand-in for earlier work that still writes to some memory. */
int double_scribble(void *to, size_t bytes, Stream *stream) {
    return enqueue(stream, (Operation){.delay = number("DOUBLE_SCRIBBLE_US"), .to = to, .bytes = bytes});
}
