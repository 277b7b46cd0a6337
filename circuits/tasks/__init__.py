"""Tasks: what a correct algorithm would have to do. `registry` lists them."""
