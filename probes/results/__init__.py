"""What the commands measure, as types, and the files that hold them."""
