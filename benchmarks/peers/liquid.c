/* liquid-dsp's NLMS and RLS, driven from C so that no call overhead counts against them. */
#include <complex.h>
#include <stddef.h>
#include <liquid/liquid.h>

#define RUN(name, kind)                                                                  \
    void name(int taps, float setting, long count, float *x, float *d, float *output) { \
        kind filter = kind##_create(NULL, taps);                                         \
        kind##_set_bw(filter, setting);                                                  \
        for (long n = 0; n < count; n++) {                                               \
            kind##_push(filter, x[n]);                                                   \
            kind##_execute(filter, &output[n]);                                          \
            kind##_step(filter, d[n], output[n]);                                        \
        }                                                                                \
        kind##_destroy(filter);                                                          \
    }

RUN(nlms, eqlms_rrrf)
RUN(rls, eqrls_rrrf)
