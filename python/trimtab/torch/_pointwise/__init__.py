"""The pointwise block."""
