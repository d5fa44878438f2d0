/* Classifies rows from standard input, and learns from corrections, which persist in a log.

   Export a classifier under the name "model" to a directory, and then:

       cc -I DIRECTORY classify.c DIRECTORY/model.c -o classify
       echo "? 5.1 3.5 1.4 0.2" | ./classify learned.log    prints the class
       echo "2 5.1 3.5 1.4 0.2" | ./classify learned.log    learns that this row is of class 2
*/
#include <stdio.h>
#include <stdlib.h>

#include "model.h"
#include "nearkin_files.h"

#define CAPACITY 100

static float store[MODEL_STORE_FLOATS(CAPACITY)];

static int read_row(float *row)
{
    for (int j = 0; j < MODEL_FEATURES; j++)
        if (scanf("%f", &row[j]) != 1) return NEARKIN_BAD_ROW;
    return 0;
}

static int print_prediction(const float *row)
{
    float probabilities[MODEL_CLASSES];
    const int status = model_probabilities(row, probabilities);
    if (status) return status;
    const int class_index = model_classify(row);
    /* An outlier label that is not a class has the index MODEL_CLASSES. */
    const double percentage = class_index < MODEL_CLASSES ? 100.0 * probabilities[class_index] : 0;
    printf("%s (%.0f%%)\n", model_label(class_index), percentage);
    return 0;
}

/* `command` is "?" or a class index. */
static int execute_command(const char *command)
{
    float row[MODEL_FEATURES];
    const int status = read_row(row);
    if (status) return status;
    if (*command == '?') return print_prediction(row);
    char *end;
    const int class_index = (int)strtol(command, &end, 10);
    return *end ? NEARKIN_BAD_TARGET : model_learn(row, class_index);
}

int main(int argc, char **argv)
{
    char command[8];
    if (argc != 2) {
        fputs("Usage: classify LOG\n", stderr);
        return EXIT_FAILURE;
    }
    const nearkin_log log = {nearkin_file_read, nearkin_file_write, fopen(argv[1], "a+b")};
    int status = model_use_store(store, CAPACITY, &log);
    while (status >= 0 && scanf("%7s", command) == 1) status = execute_command(command);
    if (status < 0) fprintf(stderr, "Error %d: see nearkin.h.\n", status);
    return status < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
