"""Measuring. The commands (`python -m probes.scan`) are public; every module is internal."""

__all__: list[str] = []
