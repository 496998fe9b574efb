// Takes the place of src/os/atomic.h: another thread may run before each atomic operation. The operations
// themselves are sequentially consistent, whatever order they ask for.
#ifndef AB_OS_ATOMIC_H
#define AB_OS_ATOMIC_H

#include <stdatomic.h>

void explore_access(const volatile void *address);

// Only one thread runs at a time, so plain operations will do.
#define EXPLORED(object) (*(explore_access(object), (__typeof__((void)0, *(object)) *)(object)))
#define EXPLORED_UPDATE(object, operation, operand)                                                          \
    __extension__({                                                                                          \
        __auto_type place_ = &EXPLORED(object);                                                              \
        __auto_type old_ = *place_;                                                                          \
        *place_ operation(operand);                                                                          \
        old_;                                                                                                \
    })

#undef atomic_load_explicit
#undef atomic_store_explicit
#undef atomic_exchange_explicit
#undef atomic_fetch_add_explicit
#undef atomic_fetch_sub_explicit
#undef atomic_compare_exchange_strong_explicit
#undef atomic_compare_exchange_weak_explicit

#define atomic_load_explicit(object, order) EXPLORED(object)
#define atomic_store_explicit(object, value, order) ((void)EXPLORED_UPDATE(object, =, value))
#define atomic_exchange_explicit(object, value, order) EXPLORED_UPDATE(object, =, value)
#define atomic_fetch_add_explicit(object, value, order) EXPLORED_UPDATE(object, +=, value)
#define atomic_fetch_sub_explicit(object, value, order) EXPLORED_UPDATE(object, -=, value)
#define atomic_compare_exchange_strong_explicit(object, expected, value, success, failure)                   \
    __extension__({                                                                                          \
        __auto_type place_ = &EXPLORED(object);                                                              \
        _Bool same_ = *place_ == *(expected);                                                                \
        *(expected) = *place_;                                                                               \
        if (same_)                                                                                           \
            *place_ = (value);                                                                               \
        same_;                                                                                               \
    })
#define atomic_compare_exchange_weak_explicit atomic_compare_exchange_strong_explicit

// The others would escape the explorer.
#undef atomic_fetch_or_explicit
#undef atomic_fetch_and_explicit
#undef atomic_fetch_xor_explicit

#endif
