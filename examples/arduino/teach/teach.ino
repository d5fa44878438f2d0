// Classifies the analog inputs, and learns from buttons. Learned samples persist in the EEPROM.
//
// Export a k-NN classifier of up to six features to this directory:
//     nearkin export colors.nearkin -o examples/arduino/teach
// Wire a sensor to each of A0, A1, ..., and a button from each of the pins 2, 3, ... to ground.
// The first button labels the current readings as class 0, the second as class 1, and so on.

#include <EEPROM.h>

#include "model.h"

const int FIRST_BUTTON_PIN = 2;
const int CAPACITY = 16;

float store[MODEL_STORE_FLOATS(CAPACITY)];

// Returns how many of the `size` bytes at `offset` lie within the EEPROM.
int clampSize(uint32_t offset, int size) {
  return offset >= EEPROM.length() ? 0 : min((uint32_t)size, EEPROM.length() - offset);
}

int readLog(void *, uint32_t offset, uint8_t *out, int size) {
  size = clampSize(offset, size);
  for (int i = 0; i < size; i++) out[i] = EEPROM.read(offset + i);
  return size;
}

int writeLog(void *, uint32_t offset, const uint8_t *data, int size) {
  size = clampSize(offset, size);
  for (int i = 0; i < size; i++) EEPROM.update(offset + i, data[i]);
  return size;
}

void printStatus(const __FlashStringHelper *message, int status) {
  Serial.print(status < 0 ? F("Error ") : message);
  Serial.println(status);
}

void setup() {
  Serial.begin(115200);
  for (int classIndex = 0; classIndex < MODEL_CLASSES; classIndex++)
    pinMode(FIRST_BUTTON_PIN + classIndex, INPUT_PULLUP);
  const nearkin_log log = {readLog, writeLog, nullptr};
  printStatus(F("Restored samples: "), model_use_store(store, CAPACITY, &log));
}

void loop() {
  float row[MODEL_FEATURES];
  for (int j = 0; j < MODEL_FEATURES; j++) row[j] = analogRead(A0 + j);

  for (int classIndex = 0; classIndex < MODEL_CLASSES; classIndex++) {
    if (digitalRead(FIRST_BUTTON_PIN + classIndex) == HIGH) continue;
    const int status = model_learn(row, classIndex);
    printStatus(F("Learned class "), status < 0 ? status : classIndex);
    while (digitalRead(FIRST_BUTTON_PIN + classIndex) == LOW) delay(20);
  }

  const int prediction = model_classify(row);
  if (prediction < 0)
    printStatus(F(""), prediction);
  else
    Serial.println(model_label(prediction));
  delay(250);
}
