// Digests memory as fast as it can be read, to tell whether another library has written to it.
//
// Each block has a digest of its own: NH, the universal hash of UMAC. With random keys, two different blocks
// have the same digest with a probability of at most 2^-32, whatever their contents.
#include "native.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    BLOCK_BYTES = 16384, // the keys are as long, and so stay in the L1 cache
    PAIRS = BLOCK_BYTES / sizeof(uint64_t),
    BLOCKS_PER_TURN = 32,
    BLOCKS_PER_THREAD = 256, // fewer take less time than starting a thread does
    MOST_THREADS = 16,       // these use up a machine's memory bandwidth
};

typedef struct span {
    const char *start;
    size_t size, first_block;
} span;

typedef struct job {
    const span *spans; // followed by one whose `first_block` is `block_count`
    size_t block_count;
    const char *keys;
    char *digests;      // a thread writes only those of the blocks that it has taken
    atomic_size_t next; // the first block that no thread has taken. Relaxed: the joins order the digests.
} job;

static uint32_t word_at(const char *bytes, size_t index) {
    uint32_t word;
    memcpy(&word, bytes + index * sizeof word, sizeof word);
    return word;
}

static uint64_t digest_of_block(const char *block, const char *keys) {
    uint64_t sum = 0;
    for (size_t i = 0; i < PAIRS; i++) {
        uint32_t low = word_at(block, i) + word_at(keys, i);
        uint32_t high = word_at(block, PAIRS + i) + word_at(keys, PAIRS + i);
        sum += (uint64_t)low * high;
    }
    return sum;
}

static uint64_t digest_in_span(const span *memory, size_t block, const char *keys) {
    size_t offset = (block - memory->first_block) * BLOCK_BYTES;
    if (memory->size - offset >= BLOCK_BYTES)
        return digest_of_block(memory->start + offset, keys);
    char padded[BLOCK_BYTES] = {0};
    memcpy(padded, memory->start + offset, memory->size - offset);
    return digest_of_block(padded, keys);
}

// This needs no interpreter lock.
static void *take_turns(void *context) {
    job *self = context;
    const span *memory = self->spans;
    for (;;) {
        size_t first = atomic_fetch_add_explicit(&self->next, BLOCKS_PER_TURN, memory_order_relaxed);
        for (size_t block = first; block < first + BLOCKS_PER_TURN; block++) {
            if (block >= self->block_count)
                return NULL;
            while (block >= memory[1].first_block)
                memory++;
            uint64_t digest = digest_in_span(memory, block, self->keys);
            memcpy(self->digests + block * sizeof digest, &digest, sizeof digest);
        }
    }
}

// If the system refuses to start a thread, the others take its blocks.
static void run_job(job *self, int threads) {
    pthread_t helpers[MOST_THREADS - 1];
    size_t worthwhile = self->block_count / BLOCKS_PER_THREAD;
    int started = 0;
    while (started + 1 < MOST_THREADS && started + 1 < threads && (size_t)started + 1 < worthwhile &&
           pthread_create(&helpers[started], NULL, take_turns, self) == 0)
        started++;
    take_turns(self);
    for (int i = 0; i < started; i++)
        pthread_join(helpers[i], NULL);
}

// `spans` has room for one more than `pairs` has, and is zeroed.
static bool read_spans(PyObject *pairs, span *spans) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(pairs); i++) {
        void *address;
        Py_ssize_t size;
        if (!PyArg_ParseTuple(PyTuple_GetItem(pairs, i), "O&n", ab_py_to_address, &address, &size))
            return false;
        spans[i].start = address;
        spans[i].size = (size_t)size;
        spans[i + 1].first_block = spans[i].first_block + (spans[i].size + BLOCK_BYTES - 1) / BLOCK_BYTES;
    }
    return true;
}

PyObject *ab_py_digest(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *pairs;
    const char *keys;
    Py_ssize_t key_bytes;
    int threads;
    if (!PyArg_ParseTuple(arguments, "O!y#i", &PyTuple_Type, &pairs, &keys, &key_bytes, &threads))
        return NULL;
    if (key_bytes < BLOCK_BYTES)
        return PyErr_Format(PyExc_ValueError, "a digest needs %d bytes of keys", BLOCK_BYTES);
    size_t count = (size_t)PyTuple_Size(pairs);
    span *spans = calloc(count + 1, sizeof *spans);
    if (!spans)
        return PyErr_NoMemory();
    PyObject *digests = NULL;
    if (read_spans(pairs, spans))
        digests = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(spans[count].first_block * sizeof(uint64_t)));
    if (digests) {
        job self = {spans, spans[count].first_block, keys, PyBytes_AsString(digests), 0};
        PyThreadState *thread = PyEval_SaveThread();
        run_job(&self, threads);
        PyEval_RestoreThread(thread);
    }
    free(spans);
    return digests;
}
