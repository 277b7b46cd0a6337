"""What can be measured on a study: behaviour, the five probes and the positive control."""
