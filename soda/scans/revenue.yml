checks for revenue:
  - duplicate_count(artist) = 0
  - change percent for sum(total) > -20
  - lost = 0:
      name: The joins lose no sale
      lost query: SELECT (SELECT sum(price) FROM raw.sales) - sum(total) FROM revenue
