"""The version, which results and saved fits record."""

__version__ = "0.2.0"
