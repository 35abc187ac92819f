checks for top_artists:
  - row_count > 0
  - schema:
      fail:
        when required column missing: [artist, total]
