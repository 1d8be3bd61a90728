"""Shared parts of the melanoma reproducibility book. For teaching and research, not diagnosis."""
