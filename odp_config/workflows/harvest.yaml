# Where the gallery's data comes from. Every artist, work and sale is invented.
assets:
  - asset_key: raw/artists
    task_type: file_to_duckdb
    group_name: harvest
    description: The artists that the gallery represents.
    params:
      source_file_uri: data/input/artists.csv
      required_columns: [id, name]

  - asset_key: raw/sales
    task_type: file_to_duckdb
    group_name: harvest
    description: One row for each sale, from the till's quarterly files.
    example: {artwork_id: 104}
    params:
      source_file_uri: data/input/sales_*.csv

  # This also makes raw.artworks__media, from each work's list of media.
  - asset_key: raw/artworks
    task_type: dlt
    group_name: harvest
    description: The catalogue of works.
    params:
      source_module: steps.catalogue.artworks
      source_params: {path: data/input/artworks.json}
      strategy: merge
      unique_key: id

soda_checks:
  - {asset_key: raw/artists, check_file_path: artists.yml, data_source: warehouse}
  - {asset_key: raw/artworks, check_file_path: artworks.yml, data_source: warehouse}
  - {asset_key: raw/sales, check_file_path: sales.yml, data_source: warehouse}
