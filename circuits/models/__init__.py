"""Models: loading by name, pretrained checkpoints and the hand-built counter."""
