/* Reads rows of floats. For each, writes its status or class index, and then its output values. */
#include <stdio.h>

#include "model.h"

#ifdef USE_SAMPLE_FILE
#include "nearkin_files.h"
static FILE *sample_file;
NEARKIN_FILE_LOADER(disk, sample_file)
#endif

int main(void)
{
    float row[MODEL_FEATURES];
#ifdef USE_SAMPLE_FILE
    sample_file = fopen("model.samples", "rb");
    model_use_loader(disk_read, disk_rewind);
#endif
    while (fread(row, sizeof row, 1, stdin) == 1) {
#ifdef MODEL_CLASSES
        float out[1 + MODEL_CLASSES] = {0};
        out[0] = (float)model_classify(row);
        model_probabilities(row, out + 1);
#else
        float out[1 + MODEL_OUTPUTS] = {0};
        out[0] = (float)model_score(row, out + 1);
#endif
        fwrite(out, sizeof out, 1, stdout);
    }
    return 0;
}
