/* The output of a Gaussian kernel expansion, with exp from the vector math library.
   Centres are stored by column, so every loop vectorizes over them. */
#include <math.h>

void evaluate(const double *restrict centres, const double *restrict coefficients, long size,
              long inputs, double rate, const double *restrict rows, long count,
              double *restrict output)
{
    double distances[size];
    for (long n = 0; n < count; n++) {
        for (long j = 0; j < size; j++)
            distances[j] = 0;
        for (long k = 0; k < inputs; k++)
            for (long j = 0; j < size; j++) {
                double gap = centres[k * size + j] - rows[n * inputs + k];
                distances[j] += gap * gap;
            }
        double total = 0;
        for (long j = 0; j < size; j++)
            total += coefficients[j] * exp(-rate * distances[j]);
        output[n] = total;
    }
}
