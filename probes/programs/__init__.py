"""From a small transformer to a short program. `Decompilation.run` is the recipe."""
