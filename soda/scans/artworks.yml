checks for artworks:
  - missing_count(title) = 0
  - values in (artist_id) must exist in raw.artists (id)

checks for artworks__media:
  - invalid_count(value) = 0:
      valid values: [oil, acrylic, ink, charcoal, bronze, glass, wool, screenprint]
