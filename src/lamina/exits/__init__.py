"""Leaving a network early: rules, calibration, inference, decoding and export."""
