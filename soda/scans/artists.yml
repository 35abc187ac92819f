checks for artists:
  - duplicate_count(id) = 0
  - missing_count(name) = 0
  # One artist keeps her year of birth to herself. That is worth a warning, and stops nothing.
  - missing_count(born):
      warn: when > 0
