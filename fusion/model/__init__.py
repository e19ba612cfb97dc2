"""The fusion net: its inputs, training, calibration and storage."""
