"""The file name suffixes of tables."""

PARQUET = {".parquet", ".pq", ".geoparquet"}
EXCEL = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
GEOJSON = {".geojson", ".json"}
SUFFIXES = {".csv", ".tsv", ".txt", *PARQUET, *EXCEL, *GEOJSON}
