"""The drop-in replacements for scikit-learn's neighbors estimators."""
