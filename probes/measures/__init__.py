"""The five probes, behaviour and the positive control."""
