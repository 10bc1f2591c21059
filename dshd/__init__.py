"""dshd carries your work with coding agents wherever you go."""

__version__ = "0.1.0"
