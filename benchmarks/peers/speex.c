/* SpeexDSP's echo canceller over a whole recording, so that it pays for no Python calls. */
#include <speex/speex_echo.h>
#include <speex/speex_preprocess.h>

void cancel(const short *speaker, const short *mic, short *clean, int count, int speakers,
            int rate, int frame, int tail, int suppress) {
    SpeexEchoState *echo = speex_echo_state_init_mc(frame, tail, 1, speakers);
    SpeexPreprocessState *suppressor = speex_preprocess_state_init(frame, rate);
    speex_echo_ctl(echo, SPEEX_ECHO_SET_SAMPLING_RATE, &rate);
    speex_preprocess_ctl(suppressor, SPEEX_PREPROCESS_SET_ECHO_STATE, echo);
    for (int start = 0; start + frame <= count; start += frame) {
        speex_echo_cancellation(echo, mic + start, speaker + start * speakers, clean + start);
        if (suppress) speex_preprocess_run(suppressor, clean + start);
    }
    speex_preprocess_state_destroy(suppressor);
    speex_echo_state_destroy(echo);
}
