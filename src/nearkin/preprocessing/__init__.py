"""From data frames to numeric features."""
