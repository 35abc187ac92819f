# What is made from the harvests. Dependencies and column lineage come from the SQL.
assets:
  - asset_key: marts/sales
    task_type: duckdb_transform
    group_name: reports
    description: Each sale with its work and its artist.
    stats: {takings: sum(price)}
    params:
      sql: |
        SELECT s.id, s.sold_on, s.artwork_id, w.title, a.name AS artist, s.channel, s.price
        FROM raw.sales s
        JOIN raw.artworks w ON w.id = s.artwork_id
        JOIN raw.artists a ON a.id = w.artist_id

  - asset_key: marts/revenue
    task_type: duckdb_transform
    group_name: reports
    description: What each artist has sold.
    column_descriptions: {total: The sum of the prices in euros.}
    charts:
      - {type: bar, x: artist, y: total, title: Revenue by artist}
    params:
      sql: |
        SELECT artist, count(*) AS sales, sum(price) AS total
        FROM marts.sales
        GROUP BY ALL
        ORDER BY total DESC

  - asset_key: marts/media
    task_type: duckdb_transform
    group_name: reports
    description: How well each medium sells. A work in two media counts for both.
    params:
      sql: |
        SELECT m.value AS medium, count(DISTINCT w.id) AS works, coalesce(sum(s.price), 0) AS total
        FROM raw.artworks w
        JOIN raw.artworks__media m ON m._dlt_parent_id = w._dlt_id
        LEFT JOIN raw.sales s ON s.artwork_id = w.id
        GROUP BY ALL
        ORDER BY total DESC

  - asset_key: marts/commissions
    task_type: python
    group_name: reports
    description: The gallery's share of each artist's sales, on a sliding scale.
    column_lineage: {artist: marts/revenue.artist, commission: marts/revenue.total}
    params:
      function: steps.pricing:commissions
      inputs:
        revenue: {asset: marts/revenue, as: arrow, required_columns: [artist, total]}
      arguments:
        bands: [{above: 0, percent: 40}, {above: 20000, percent: 30}, {above: 60000, percent: 20}]
      health_checks: [steps.pricing:has_rows]

  - asset_key: exports/top_artists
    task_type: duckdb_table_to_file
    group_name: reports
    description: The artists who sold over 50,000 euros, for the website.
    params:
      source_table_id: marts.revenue
      select: [artist, total]
      where: total > 50_000
      destination_file_uri: data/output/top_artists.json

soda_checks:
  - {asset_key: marts/revenue, check_file_path: revenue.yml, data_source: warehouse}
  - {asset_key: exports/top_artists, check_file_path: top_artists.yml, data_source: warehouse}

jobs:
  - job_id: nightly
    asset_selection: [group:harvest, group:reports]
    triggers:
      - trigger_id: every_night
        trigger_type: schedule
        params:
          schedule_kind: cron
          schedule_params: {cron_schedule: 30 2 * * *, timezone: Europe/Amsterdam}
