// A library whose constructor registers an exit handler, as a driver's static objects do.
#include <stdlib.h>

__attribute__((visibility("default"))) void (*on_handler)(void);

static void handle(void) {
    on_handler();
}

__attribute__((constructor)) static void register_handler(void) {
    atexit(handle);
}
