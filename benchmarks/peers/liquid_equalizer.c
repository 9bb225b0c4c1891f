/* liquid-dsp's decision-directed LMS equalizer with its phase-locked loop, on 16-QAM. */
#include <complex.h>
#include <stddef.h>
#include <liquid/liquid.h>

void equalize(int taps, long count, float complex *received, float complex *symbols) {
    eqlms_cccf equalizer = eqlms_cccf_create(NULL, taps);
    modemcf modem = modemcf_create(LIQUID_MODEM_QAM16);
    nco_crcf carrier = nco_crcf_create(LIQUID_NCO);
    eqlms_cccf_set_bw(equalizer, 0.02f);
    nco_crcf_pll_set_bandwidth(carrier, 1e-4f);
    for (long n = 0; n < count; n++) {
        float complex sample, decision;
        unsigned int index;
        nco_crcf_mix_down(carrier, received[n], &sample);
        eqlms_cccf_push(equalizer, sample);
        eqlms_cccf_execute(equalizer, &symbols[n]);
        modemcf_demodulate(modem, symbols[n], &index);
        modemcf_get_demodulator_sample(modem, &decision);
        eqlms_cccf_step(equalizer, decision, symbols[n]);
        nco_crcf_pll_step(carrier, modemcf_get_demodulator_phase_error(modem));
        nco_crcf_step(carrier);
    }
    eqlms_cccf_destroy(equalizer);
    modemcf_destroy(modem);
    nco_crcf_destroy(carrier);
}
