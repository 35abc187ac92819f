checks for sales:
  - row_count > 0
  - duplicate_count(id) = 0
  - invalid_count(price) = 0:
      name: No sale is free or negative
      valid min: 1
  - invalid_count(channel) = 0:
      valid values: [gallery, fair, online]
  - values in (artwork_id) must exist in raw.artworks (id)
