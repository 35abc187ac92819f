"""Where tables live and how they commit."""
