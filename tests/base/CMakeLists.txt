abreast_test(base SOURCES test_base.c USES base)
abreast_test(layout SOURCES test_layout.c USES primitives)
abreast_test(os SOURCES test_os.c USES base)
abreast_test(waits SOURCES test_waits.c USES base)
# The linker takes the program's own definitions, and so never fetches the system's from the archive.
abreast_test(portable_waits SOURCES test_waits.c ${PROJECT_SOURCE_DIR}/src/os/waits/portable.c USES base)
